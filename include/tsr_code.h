/* Variants that are code for a GPU, and the parameters of variants that are tuned.
 * Include tsr_runtime.h rather than this file. The tsr_call_* functions are as in tsr_call.h. */
#ifndef TSR_CODE_H
#define TSR_CODE_H

#include "tsr_call.h"
#include "tsr_macros.h"

enum {
    TSR_MAX_PARAMETERS = 16,   /* of a variant */
    TSR_MAX_CANDIDATES = 4096, /* combinations of a variant's parameters */
    TSR_MAX_KERNEL_ARGS = 80,
    TSR_MAX_DEFINES = 64 /* of one kernel */
};

/* ---- Code ---- */

/* A file that a source may #include by its name. */
typedef struct tsr_include {
    const char *name;
    const char *text;
} tsr_include;

#define TSR_INCLUDES(...) TSR_LIST_(tsr_include, __VA_ARGS__)

/* A variant's `.code`. For CUDA, give one of `source`, `ptx` and `cubin`; for the other back ends,
 * give `hip` or `opencl`. It may have code for several. All of it is copied. It is compiled and
 * loaded when a call first needs it; an error then fails the task, with the compiler's log.
 *
 * If the variant has no function, each call runs one kernel as described here. Otherwise it has a
 * function for each of those back ends, which runs kernels by tsr_call_kernel, and has no stream.
 */
typedef struct tsr_code {
    tsr_header header;
    /* CUDA C++, which NVRTC compiles for the rank's own GPU, as sm_90a for an H100. It may include
     * <tsr_view.h>, <tsr_device.h>, <stdint.h> and <stddef.h>. */
    const char *source TSR_ZERO_;
    const char *ptx TSR_ZERO_;
    tsr_value cubin TSR_ZERO_;     /* TSR_BYTES(image, size) */
    tsr_list includes TSR_ZERO_;   /* TSR_INCLUDES({"mine.h", text}, ...) */
    const char *options TSR_ZERO_; /* the compiler's, with spaces between: "-DN=4 -DM=8" */

    /* As in tsr_kernel_desc, to which they are the defaults. */
    const char *entry TSR_ZERO_;
    tsr_coords grid TSR_ZERO_;
    tsr_coords block TSR_ZERO_;
    tsr_coords cluster TSR_ZERO_;
    size_t shared TSR_ZERO_;

    /* HIP C++, which hiprtc compiles. It may include <tsr_view.h>, <stdint.h> and <stddef.h>. */
    const char *hip TSR_ZERO_;
    const char *opencl TSR_ZERO_; /* OpenCL C 1.2, which may include the same */
} tsr_code;

#define TSR_CODE(...) TSR_DESC_(tsr_code, __VA_ARGS__)

/* A macro for one kernel's source. The source is compiled once for each distinct set of macros. */
typedef struct tsr_define {
    const char *name;
    int64_t value;
} tsr_define;

#define TSR_DEFINES(...) TSR_LIST_(tsr_define, __VA_ARGS__)
#define TSR_KERNEL_ARGS(...) TSR_LIST_(tsr_value, __VA_ARGS__)

/* Code that a program generates after it has made its tasks. These calls may be made anywhere,
 * and with no runtime. The text is copied, and may include what a tsr_code's `.source` may. Destroy
 * a source only after the tasks that have run it. */
typedef struct tsr_source tsr_source;
TSR_API_ tsr_source *tsr_source_create(const char *text); /* for CUDA; NULL only if `text` is */
/* NULL only if `text` is, or the processor is no GPU. */
TSR_API_ tsr_source *tsr_source_create_for(tsr_processor processor, const char *text);
/* The same for an image that another compiler has made. NULL only if `cubin` is. */
TSR_API_ tsr_source *tsr_source_from_cubin(const void *cubin, size_t size);
TSR_API_ void tsr_source_destroy(tsr_source *source);

/* Compiles a source for an architecture, such as 90 or 0x942, into the cache on disk, where a job
 * with the same release of the compiler finds it. It needs no GPU, and blocks. OpenCL C is compiled
 * for the first device, whatever `arch` is. If the call fails, it writes the reason into the `size`
 * bytes of `message`. */
TSR_API_ tsr_status tsr_source_compile(const tsr_source *source, int arch, char *message,
                                       size_t size);

/* The same, but returns the cubin or AMD's code object, which the caller frees; or NULL. */
TSR_API_ void *tsr_source_binary(const tsr_source *source, int arch, size_t *binary_size,
                                 char *message, size_t size);

/* Under OpenCL a block is a work-group, and a device address is a buffer and an offset. The host's
 * code is the same as for CUDA, but an address means nothing inside a struct. A kernel's parameters
 * take the arguments in order:
 *   __global T *buffer, long offset   an address; the offset is in bytes, and NULL gives NULL and 0
 *   TSR_VIEW_PARAMETER(name)          a tsr_view; see tsr_view.h
 *   __constant T *values              any bytes, which are copied to a buffer
 *   __local T *memory                 no argument: it gets `.shared` bytes
 *   __global uint *tsr_failure        no argument: it gets 256 bytes of zeros
 *   anything else                     its bytes
 * OpenCL C has no trap. To fail, a kernel sets tsr_failure[0] to 1, and writes a string after that
 * word. The job then ends with that string, as it does after a fault under CUDA. */
typedef struct tsr_kernel_desc {
    tsr_header header;
    const char *entry TSR_ZERO_; /* an extern "C" __global__ function; by default the task's name */
    /* In blocks, as TSR_SHAPE(x, y, z). By default it has one axis, and enough threads for the
     * elements of the first view. With an extent of 0, nothing is run. */
    tsr_coords grid TSR_ZERO_;
    tsr_coords block TSR_ZERO_;   /* in threads; by default 256 */
    tsr_coords cluster TSR_ZERO_; /* in blocks; from sm_90 on */
    size_t shared TSR_ZERO_;      /* bytes of dynamic shared memory, up to all that the GPU has */
    /* The grid's x is cut down to as many blocks, in whole clusters, as the GPU runs at once. */
    bool persistent TSR_ZERO_;
    /* From sm_90 on, the kernel may start before the preceding kernel has ended, which hides its
     * set-up. It must then call tsr_await_earlier_kernels, of tsr_device.h. */
    bool starts_early TSR_ZERO_;
    tsr_list defines TSR_ZERO_; /* TSR_DEFINES({"TRANSPOSED", 1}, ...), beside the parameters */
    /* TSR_KERNEL_ARGS(TSR_VALUE(map), TSR_VALUE(n)). By default, a tsr_view for each field of each
     * access, and then the launch's `.args` as one. The kernel may leave out the last ones, and the
     * sizes of the others are checked. A launch of more than 64 fields has no default. */
    tsr_list args TSR_ZERO_;
    /* It is run in place of the variant's source for the same back end, which may be "", and gets
     * none of the variant's includes, options or parameters. It is compiled, cached and captured in
     * graphs like that. */
    const tsr_source *source TSR_ZERO_;
} tsr_kernel_desc;

/* Enqueues a kernel of the variant's `.code`, after any earlier one of this call. Its first use
 * blocks to compile. An error fails the task. */
TSR_API_ tsr_status tsr_call_kernel(tsr_call *call, const tsr_kernel_desc *desc);
#define tsr_call_kernel(call, ...) tsr_call_kernel(call, TSR_DESC_(tsr_kernel_desc, __VA_ARGS__))

typedef struct tsr_tensor_map_desc {
    tsr_header header;
    /* Row-major or column-major, of numbers, with `data` and the pitch multiples of 16 bytes. */
    const tsr_view *view TSR_ZERO_;
    tsr_coords box TSR_ZERO_; /* what one copy moves: 1 to 256 along each dimension of the view */
    int swizzle TSR_ZERO_;    /* in shared memory: 0, 32, 64 or 128 bytes */
} tsr_tensor_map_desc;

/* Describes a view to the copy engine (TMA) of sm_90 and later. The kernel's coordinates count from
 * the view's `lo`, and start with the dimension whose stride is 1. What lies outside the view reads
 * as zeros. It is not written, except up to the next 16 bytes of a row. An error fails the task. */
TSR_API_ tsr_status tsr_call_tensor_map(tsr_call *call, tsr_tensor_map *map,
                                        const tsr_tensor_map_desc *desc);
#define tsr_call_tensor_map(call, map, ...)                                                        \
    tsr_call_tensor_map(call, map, TSR_DESC_(tsr_tensor_map_desc, __VA_ARGS__))

/* The rank's GPU, or NULL if it has none. */
TSR_API_ const tsr_gpu_info *tsr_call_gpu(const tsr_call *call);

/* ---- Checking a GPU before it is used ----
 *
 * The HIP back end has never run on an AMD GPU. So a process that first opens one compares a few
 * kernels' results with the CPU's, and refuses the GPU if they differ. With TSR_CHECK=1 it does so
 * under OpenCL too. A library that generates kernels may add a check of its own. */

typedef struct tsr_probe tsr_probe;

/* Returns false to refuse the GPU, with the reason in the `size` bytes of `message`. It is called
 * within tsr_init, and may use only the probe and what needs no runtime. */
typedef bool tsr_gpu_check(tsr_probe *probe, char *message, size_t size);

/* Call it before tsr_init, as from a constructor, and while no other thread uses Tessera. */
TSR_API_ void tsr_gpu_check_add(tsr_gpu_check *check);

TSR_API_ const tsr_gpu_info *tsr_probe_gpu(const tsr_probe *probe);

/* A copy of the host's bytes on the GPU, which lasts until the check returns; or NULL. If this or
 * the next fails, the GPU is refused, whatever the check returns. */
TSR_API_ void *tsr_probe_buffer(tsr_probe *probe, void *host, size_t size);

/* Runs a kernel, waits for it, and copies every buffer back to the host. It takes `.source`,
 * `.entry`, `.args`, `.grid`, `.block` and `.shared`. Missing extents are 1. */
TSR_API_ tsr_status tsr_probe_kernel(tsr_probe *probe, const tsr_kernel_desc *desc);
#define tsr_probe_kernel(probe, ...)                                                               \
    tsr_probe_kernel(probe, TSR_DESC_(tsr_kernel_desc, __VA_ARGS__))

/* ---- Parameters ---- */

/* How calls are tuned. A call's shape consists of its views' types, extents, strides and
 * privileges, whether their data is aligned to 16 bytes, and the task's `.tuning_key`. The first
 * 1024 shapes of a task are tuned.
 *
 * The candidates take turns for two to nine rounds, ending after two seconds. The best median
 * wins, and within 1% the earlier candidate does. A candidate whose block is too large for the
 * GPU drops out. Without memory for copies of the outputs, the shape stays untuned. Sources are
 * compiled in parallel, and progress goes to stderr each second. On the GPU, other work ends
 * first. On the CPU other work goes on, and other calls of that shape run untuned meanwhile.
 *
 * A call that `.serves` declines goes to the variant's next combination of parameters, and then
 * to the task's other variants in order. The data is in place by then. So another variant can
 * take over only if it has the same processor, the views meet its layouts, and it has
 * `.overwrites` where the call relies on that.
 *
 * The key of a cached cubin has the source, includes, options, macros, architecture and the
 * compiler's release. A source that may read files, as through -I, is compiled in every run. The
 * key of a tuning result has the shape, the GPU's model and driver or the CPU's model, each
 * variant's code and parameters, and the machine code of the program or library that has its
 * function.
 *
 * While one rank makes an entry, others wait for it for up to two minutes. An entry that is
 * damaged or has another format version is made again. A write that passes TSR_CACHE_SIZE evicts
 * the least recently used entries until an eighth of the limit is free. An entry above the limit
 * is not kept. */

/* One axis of the space in which a variant is tuned. It is also a macro in the variant's source.
 * Untuned, a call takes the first combination that serves it; the last parameter varies fastest. */
typedef struct tsr_parameter {
    const char *name; /* letters, digits and underscores */
    tsr_list values;  /* TSR_CHOICES(64, 128, 256) */
} tsr_parameter;

#define TSR_PARAMETERS(...) TSR_LIST_(tsr_parameter, __VA_ARGS__)
#define TSR_CHOICES(...) TSR_LIST_(int, __VA_ARGS__)

/* The value that one of the variant's parameters has in this call. */
TSR_API_ int tsr_call_parameter(tsr_call *call, const char *name);

/* ---- The cache on disk ---- */

/* Returns the entry for a key, which is any text, and sets `size`. The caller frees the result. If
 * there is no entry, it keeps and returns what `make` gives: at least one byte from malloc, or NULL
 * after a failure, which is not kept. Of the threads and processes that share a cache and want one
 * entry, one makes it while the others block. It may be called anywhere, and with no runtime. */
TSR_API_ void *tsr_cache_get(const char *key, void *(*make)(void *user, size_t *size), void *user,
                             size_t *size);

#endif
