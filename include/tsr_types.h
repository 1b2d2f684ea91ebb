/* The types that programs, mappers and kernels share. Include tsr_runtime.h or tsr_mapper.h rather
 * than this file. Names that end in an underscore are private. */
#ifndef TSR_TYPES_H
#define TSR_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define TSR_LINKAGE_ extern "C"
#define TSR_ZERO_ = {} /* a field that may be left out of an initialiser */
#else
#define TSR_LINKAGE_ extern
#define TSR_ZERO_
#endif

#ifdef __GNUC__
#define TSR_API_ TSR_LINKAGE_ __attribute__((visibility("default")))
#define TSR_PRINTF_(text, first) __attribute__((format(printf, text, first)))
#else
#define TSR_API_ TSR_LINKAGE_
#define TSR_PRINTF_(text, first)
#endif

enum {
    TSR_MAX_DIMS = 4,             /* of a region */
    TSR_MAX_AXES = 8,             /* of a mesh or a launch's grid */
    TSR_MAX_LAUNCH_FIELDS = 2000, /* of a launch, in all of its accesses */
    TSR_MAX_ACCESSES = 64,        /* that a mapper is asked about, or that a child lists */
    TSR_MAX_FIELDS = 64,          /* of a region */
    TSR_MAX_ELEMENT = 4096,       /* bytes in an element */
    TSR_MAX_VARIANTS = 64,        /* of a task */
    TSR_MAX_NAME = 255            /* bytes in a name */
};

typedef enum tsr_status {
    TSR_OK = 0,
    TSR_ERROR_ARGUMENT = 1, /* a call was given something that it cannot take */
    TSR_ERROR_CONFLICT = 2, /* the points of a launch would race */
    TSR_ERROR_MAPPER = 3,   /* a mapper cannot be loaded, or gave an impossible answer */
    TSR_ERROR_FILE = 4,     /* a file is missing, damaged or cannot be written */
    TSR_ERROR_TASK = 5,     /* a task failed */
    TSR_ERROR_MEMORY = 6,
    TSR_ERROR_GPU = 7,
    TSR_ERROR_SYSTEM = 8,      /* the network, the launcher or the operating system */
    TSR_ERROR_DIVERGENCE = 9,  /* the ranks do not make the same calls */
    TSR_ERROR_INTERRUPTED = 10 /* see `.interrupted` in tsr_init_desc */
} tsr_status;

/* The element types. On the host, the 16-bit floats are uint16_t and the 8-bit floats are uint8_t.
 * A TSR_BOOL is one byte that holds 0 or 1. A complex number is its real part followed by its
 * imaginary part, as in C, C++ and NumPy. */
typedef enum tsr_dtype {
    TSR_F16 = 1,
    TSR_BF16 = 2,
    TSR_F32 = 3,
    TSR_F64 = 4,
    TSR_I8 = 5,
    TSR_U8 = 6,
    TSR_I32 = 7,
    TSR_I64 = 8,
    TSR_RANGE = 9,   /* a tsr_range; like the next, it has no built-in operators */
    TSR_OPAQUE = 10, /* a struct with no pointers into a rank's memory; see TSR_STRUCT */
    TSR_BOOL = 11,
    TSR_I16 = 12,
    TSR_U16 = 13,
    TSR_U32 = 14,
    TSR_U64 = 15,
    TSR_COMPLEX64 = 16,  /* two floats */
    TSR_COMPLEX128 = 17, /* two doubles */
    TSR_F8_E4M3 = 18,    /* up to 448, with NaN but no infinities; also known as e4m3fn */
    TSR_F8_E5M2 = 19     /* up to 57344, with infinities */
} tsr_dtype;

/* The indices from `lo` up to but not including `hi`. */
typedef struct tsr_range {
    int64_t lo, hi;
} tsr_range;

/* The order of elements in memory. Blocked, Morton and swizzled orders are tiled: tiles follow each
 * other row-major. */
typedef enum tsr_order {
    TSR_ROW_MAJOR = 1,
    TSR_COLUMN_MAJOR = 2,
    TSR_BLOCKED = 4, /* row-major within a tile */
    /* Within a tile, the coordinates' bits alternate; the last dimension's is lowest. */
    TSR_MORTON = 8,
    /* Blocked, and each 16-byte chunk's number is XORed with its 128-byte line's. */
    TSR_SWIZZLED = 16,
    /* Any stride along each dimension, even negative or zero. Only an attached buffer has this
       order. */
    TSR_STRIDED = 32
} tsr_order;

/* The reduction operators. Integer sums and products wrap round. Complex numbers have only TSR_SUM
 * and TSR_PROD. TSR_BOOL has only TSR_MIN, which is "and", and TSR_MAX, which is "or". */
typedef enum tsr_op {
    TSR_SUM = 1,
    TSR_PROD = 2,
    TSR_MIN = 3,
    TSR_MAX = 4,
    TSR_LAST_OP_ = 255 /* room for those of tsr_op_create */
} tsr_op;

typedef enum tsr_privilege {
    TSR_PRIVILEGE_READ = 1,
    TSR_PRIVILEGE_WRITE = 2,
    TSR_PRIVILEGE_READ_WRITE = 3,
    TSR_PRIVILEGE_REDUCE = 4,
    TSR_PRIVILEGE_APPEND = 5 /* see tsr_ragged.h; mappers see it as a REDUCE */
} tsr_privilege;

/* What runs a variant of a task: the CPU, or a GPU through one of the back ends. */
typedef enum tsr_processor {
    TSR_PROCESSOR_CPU = 1,
    TSR_PROCESSOR_CUDA = 2,
    TSR_PROCESSOR_HIP = 3,
    TSR_PROCESSOR_OPENCL = 4
} tsr_processor;

/* This struct grows at its end. In a dry run, the counts of a GPU's resources are 0. */
typedef struct tsr_gpu_info {
    /* Never 0. For CUDA, 90 is compute capability 9.0. For HIP, 0x942 is gfx942. For OpenCL, 12 is
     * version 1.2. */
    int arch;
    int multiprocessors; /* or compute units */
    int shared;          /* the most bytes of shared or local memory that a block may have */
    tsr_processor processor;
    int warp;           /* the threads that run in lock step; 1 under OpenCL */
    int threads;        /* the most that a block may have */
    int argument_bytes; /* the most that a kernel's parameters may take together */
    bool has_f64, has_atomics64;
    bool is_cpu; /* an OpenCL device that is no GPU */
} tsr_gpu_info;

/* A shape or a point: TSR_SHAPE(4, 3), TSR_POINT(0, 2). */
typedef struct tsr_coords {
    int count;
    int64_t at[TSR_MAX_AXES];
} tsr_coords;

#endif
