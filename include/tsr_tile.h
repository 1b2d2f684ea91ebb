/* Tile IR: kernels that are written once, on small arrays of fixed size, and compiled for each
 * kind of processor. This one computes y = a x + y:
 *
 *   tsr_tile_kernel *k = tsr_tile_create("axpy");
 *   tsr_tile_value x = tsr_tile_tensor(k, "x", TSR_F32, "N", TSR_PRIVILEGE_READ);
 *   tsr_tile_value y = tsr_tile_tensor(k, "y", TSR_F32, "N", TSR_PRIVILEGE_READ_WRITE);
 *   tsr_tile_value a = tsr_tile_scalar(k, "a", TSR_F32);
 *   tsr_tile_value n = tsr_tile_op(k, "extent", TSR_OPERANDS(x), .axes = TSR_POINT(0));
 *   tsr_tile_value grid = tsr_tile_op(k, "grid", TSR_OPERANDS(n), .steps = TSR_SHAPE(1024));
 *   tsr_tile_value i = tsr_tile_argument(k, grid, 0);
 *   tsr_tile_value xs = tsr_tile_op(k, "load", TSR_OPERANDS(x, i), .shape = TSR_SHAPE(1024));
 *   tsr_tile_op(k, "store", TSR_OPERANDS(y, i, tsr_tile_apply(k, "multiply", a, xs)),
 *               .combine = TSR_SUM);
 *   tsr_tile_op(k, "yield");
 *   tsr_task *axpy = tsr_tile_task(rt, .kernels = TSR_KERNELS(k));
 *
 * Only tsr_tile_task needs a runtime. The other calls are local, and never block. One thread at a
 * time builds a kernel; once it is finished it never changes, and any thread may use it.
 *
 * The first mistake stays with the kernel, and every later call on it does nothing and returns 0
 * or an error. So a program need only check tsr_tile_finish or tsr_tile_task. */
#ifndef TSR_TILE_H
#define TSR_TILE_H

#include "tsr_runtime.h"

enum {
    TSR_TILE_MAX_DIMS = 8,           /* of a tensor, a tile or a grid */
    TSR_TILE_MAX_ELEMENTS = 1 << 20, /* of a tile or a shared buffer */
    TSR_TILE_MAX_NODES = 1 << 16,    /* operations, with the conversions that they imply */
    TSR_TILE_MAX_NESTING = 16,       /* of grids, loops and branches */
    TSR_TILE_MAX_OPERANDS = 64,      /* of one operation */
    TSR_TILE_MAX_BUFFERS = 64,       /* shared buffers of a kernel */
    TSR_TILE_MAX_GRIDS = 16,         /* of a kernel */
    /* A scalar argument takes one word. A tensor takes one, and three for each dimension. */
    TSR_TILE_MAX_WORDS = 384,
    TSR_TILE_MAX_TEXT = 1 << 24 /* bytes of the text form */
};

typedef struct tsr_tile_kernel tsr_tile_kernel;

/* A tile, scalar, tensor, shared buffer, grid, loop or branch of one kernel. 0 is none. */
typedef int32_t tsr_tile_value;

/* ---- Errors ---- */

typedef enum tsr_tile_error_kind {
    TSR_TILE_ERROR_TYPE = 1,      /* an operand's type does not suit the operation */
    TSR_TILE_ERROR_VALUE = 2,     /* shapes disagree, or an axis or an option is out of range */
    TSR_TILE_ERROR_PRIVILEGE = 3, /* such as a write to what may only be read */
    TSR_TILE_ERROR_STRUCTURE = 4, /* bad syntax or nesting, or a missing barrier */
    TSR_TILE_ERROR_LIMIT = 5,     /* one of the limits above is passed */
    TSR_TILE_ERROR_TARGET = 6     /* the target cannot run this kernel */
} tsr_tile_error_kind;

typedef struct tsr_tile_error {
    tsr_tile_error_kind kind;
    tsr_site site;      /* its file lasts as long as the kernel */
    char message[1024]; /* it starts with the site, as in "gemm.py:28: " */
} tsr_tile_error;

/* The kernel's first mistake, or NULL if it has none. */
TSR_API_ const tsr_tile_error *tsr_tile_error_of(const tsr_tile_kernel *kernel);

/* ---- Kernels ----
 *
 * Unlike the runtime's calls, these copy the name of their site's file. */

/* An empty kernel. It is never NULL. */
TSR_API_ tsr_tile_kernel *tsr_tile_create(const char *name, tsr_site site);
#define tsr_tile_create(name) tsr_tile_create(name, TSR_SITE)

/* Checks the kernel as a whole, and removes unused values. Nothing can be added afterwards. */
TSR_API_ tsr_status tsr_tile_finish(tsr_tile_kernel *kernel);

/* A task that was made of the kernel stays valid. */
TSR_API_ void tsr_tile_destroy(tsr_tile_kernel *kernel);

/* Reads the text form, which is MLIR's generic syntax for the dialect tessera.tile. The result is
 * finished or has an error, and is never NULL. `file` names the text in messages, and is the site
 * of any operation that has no loc(). */
TSR_API_ tsr_tile_kernel *tsr_tile_parse(const char *text, size_t size, const char *file);

/* The text form of a finished kernel, for the caller to free(); NULL for any other kernel. */
TSR_API_ char *tsr_tile_print(const tsr_tile_kernel *kernel);

/* ---- Arguments ---- */

typedef struct tsr_tile_argument_desc {
    tsr_header header;
    const char *name TSR_ZERO_;
    tsr_dtype dtype TSR_ZERO_; /* bool, an integer or a real number */
    /* A tensor's extents, as in "M, K/tp, 64, ?". Each is a number, a name or "?". Extents with one
     * name must be equal in each call, and equal to the integer scalar of that name if there is
     * one. "" is a tensor of no dimensions, whose region has one element. */
    const char *extents TSR_ZERO_;
    tsr_privilege privilege TSR_ZERO_; /* of a tensor; with WRITE or REDUCE it cannot be loaded */
    tsr_op op TSR_ZERO_;               /* of TSR_PRIVILEGE_REDUCE; a built-in operator */
    /* Bit d says that dimension d is folded into the one before, so that the two are one dimension
     * of the region. Its extent is then a number, or the name of an integer scalar. */
    unsigned folded TSR_ZERO_;
    /* The scalar, an i64, f64 or bool, takes the type of what it meets, as a Python number does. */
    bool weak TSR_ZERO_;
} tsr_tile_argument_desc;

/* tsr_tile_tensor(k, "x", TSR_F32, "M, N", TSR_PRIVILEGE_READ) is the launch's next access. The
 * kernel sees its piece, and indices count from the start of the piece. A tensor of f32 or f64 also
 * takes a region of complex numbers, as pairs along a last dimension that is twice as long. */
TSR_API_ tsr_tile_value tsr_tile_tensor(tsr_tile_kernel *kernel,
                                        const tsr_tile_argument_desc *desc);
#define tsr_tile_tensor(kernel, ...) TSR_TILE_TENSOR_(kernel, __VA_ARGS__, )
#define TSR_TILE_TENSOR_(kernel, called, type, shape, use, ...)                                    \
    (tsr_tile_tensor)(kernel, TSR_DESC_(tsr_tile_argument_desc, .name = (called), .dtype = (type), \
                                        .extents = (shape), .privilege = (use), __VA_ARGS__))

/* tsr_tile_scalar(k, "scale", TSR_F32) is the next tsr_tile_number of the launch's `.args`. */
TSR_API_ tsr_tile_value tsr_tile_scalar(tsr_tile_kernel *kernel,
                                        const tsr_tile_argument_desc *desc);
#define tsr_tile_scalar(kernel, called, ...)                                                       \
    tsr_tile_scalar(kernel,                                                                        \
                    TSR_DESC_(tsr_tile_argument_desc, .name = (called), .dtype = __VA_ARGS__))

/* A scalar of any floating-point type is passed as `real`, and any other as `integer`. */
typedef union tsr_tile_number {
    int64_t integer;
    double real;
} tsr_tile_number;

/* `.args = TSR_TILE_ARGS({.real = 0.5}, {.integer = 3})`, in C. */
#define TSR_TILE_ARGS(...)                                                                         \
    TSR_MAKE_(tsr_value, (const tsr_tile_number[]){__VA_ARGS__},                                   \
              sizeof((tsr_tile_number[]){__VA_ARGS__}), TSR_PADDING_NONE_)

/* Records that this kernel was built for one value of a tuning parameter, and returns that value as
 * a constant. The name has letters, digits and underscores. See tsr_tile_task. */
TSR_API_ tsr_tile_value tsr_tile_parameter(tsr_tile_kernel *kernel, const char *name, int value,
                                           tsr_site site);
#define tsr_tile_parameter(kernel, name, value) tsr_tile_parameter(kernel, name, value, TSR_SITE)

/* Weak constants. "convert" gives one a type of its own. */
TSR_API_ tsr_tile_value tsr_tile_integer(tsr_tile_kernel *kernel, int64_t value, tsr_site site);
TSR_API_ tsr_tile_value tsr_tile_real(tsr_tile_kernel *kernel, double value, tsr_site site);
#define tsr_tile_integer(kernel, value) tsr_tile_integer(kernel, value, TSR_SITE)
#define tsr_tile_real(kernel, value) tsr_tile_real(kernel, value, TSR_SITE)

/* ---- Operations ----
 *
 * Broadcasting, type promotion and negative axes are as in NumPy 2. Integers wrap, and an integer
 * division by zero gives 0. Narrower floats are computed in f32, and each result is rounded. A
 * shared buffer serves wherever a tile does. Operands in brackets are optional.
 *
 * Elementwise
 *   abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
 *   bitwise_or bitwise_right_shift bitwise_xor ceil clip copysign cos cosh divide equal erf exp
 *   exp2 expm1 floor floor_divide fmax fmin greater greater_equal hypot isfinite isinf isnan less
 *   less_equal log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor
 *   maximum minimum multiply negative nextafter not_equal positive pow reciprocal remainder round
 *   rsqrt sign signbit sin sinh sqrt square subtract tan tanh trunc where
 *   convert, bitcast (x)  to .dtype. A float that is out of an integer type's range gives any
 * value. inline_ptx (x...)     runs .text on each element. %0 is the result, of .dtype if that is
 * given.
 *
 * Shapes
 *   arange ()             0, 1, ... in a tile of .shape, which has one extent; of .dtype or i64
 *   broadcast (x)         to .shape, and to .dtype if that is given
 *   reshape (x)           to .shape, in which one extent may be -1
 *   transpose (x)         result axis d is .axes[d] of x; by default the axes are reversed
 *   slice (x)             .shape elements from .offsets, by .steps (default 1, and may be negative)
 *
 * Reductions over .axes (by default all), with .keepdims
 *   sum prod max min mean any all argmax argmin
 * Inclusive scans along one of .axes (by default the last)
 *   cumulative_sum cumulative_prod cumulative_max cumulative_min
 * Products
 *   mma (a, b, [c])       a b + c for matrices, accumulated in .dtype: by default c's, or else f32
 *                         for narrower floats, i32 for narrower integers, and otherwise a's and b's
 *
 * Memory. `m` is a tensor or a shared buffer, with an index for each of its dimensions. Outside it,
 * and at negative indices, loads give .outside (by default 0) and stores are dropped.
 *   extent, origin (m)    along one of .axes: the piece's length, and its first global coordinate
 *   load (m, i...)        a tile of .shape from there, along .axes of m (by default the last ones)
 *   store (m, i..., x)    likewise; x is converted, and is broadcast if .shape is given
 *   gather (m, i...)      the indices are tiles, which are broadcast together with any .mask
 *   scatter (m, i..., x)  of equal indices, any one's value is stored, or all are combined
 *   shared ()             a buffer of .shape and .dtype, private to a block. It starts as zeros.
 *   copy (buffer, m, i...)  starts to load a tile of a tensor into the whole buffer
 *   barrier ()            waits for the copies. One must come between a copy and the buffer's use.
 * `m` of a load or a gather may also be a tile.
 *
 * Control. The first three open a body, which "yield" closes.
 *   grid (n...)           runs its body for each index 0, s, 2s, ... below each extent n, with s
 *                         from .steps. Its arguments are those indices. The iterations, called
 *                         blocks, are independent: they share elements only to read or to .combine.
 *                         Grids are not nested, and run one after another. The extents come from
 *                         integer arithmetic on arguments. Code outside grids may use only tensors
 *                         that are READ, and each block repeats it. A kernel with no grid is one
 *                         block.
 *   for (start, stop, step, x...)  as Python's range, but empty if a step that is no constant is 0.
 *                         Its arguments are the index and the carried values, which start as x.
 *                         Its yield gives their next values, and its results are the last ones.
 *   if (condition)        has two bodies, each closed by a yield. Its results are what they yield.
 *   yield (x...)
 *   assert (condition)    fails the task, with .text and the site, unless every element is true */

typedef enum tsr_tile_layout {
    TSR_TILE_ROW_MAJOR = 1,
    TSR_TILE_COLUMN_MAJOR = 2,
    TSR_TILE_SWIZZLED = 3 /* row-major, with each row permuted to avoid bank conflicts */
} tsr_tile_layout;

#define TSR_OPERANDS(...) .operands = TSR_LIST_(tsr_tile_value, __VA_ARGS__)

typedef struct tsr_tile_op_desc {
    tsr_header header;
    const char *name TSR_ZERO_;
    tsr_list operands TSR_ZERO_; /* of tsr_tile_value */
    tsr_dtype dtype TSR_ZERO_;
    tsr_coords shape TSR_ZERO_;
    tsr_coords axes TSR_ZERO_;
    tsr_coords offsets TSR_ZERO_;
    tsr_coords steps TSR_ZERO_;
    bool keepdims TSR_ZERO_;
    tsr_tile_value outside TSR_ZERO_; /* of a load, gather or copy; a scalar */
    tsr_tile_value mask TSR_ZERO_;    /* where it is false, an element counts as outside */
    tsr_op combine TSR_ZERO_;         /* a store or scatter folds its values in, as with += */
    const char *text TSR_ZERO_;
    tsr_tile_value fallback TSR_ZERO_; /* the result of inline_ptx on targets that have no PTX */

    /* Hints. They change only speed, and a target may ignore them. */
    int vector TSR_ZERO_;   /* of a load, store or copy: elements that a thread moves at once */
    int prefetch TSR_ZERO_; /* of a load: how many iterations ahead to fetch */
    int stages TSR_ZERO_;   /* of a loop: how many iterations' copies are in flight, up to 16 */
    int warps TSR_ZERO_;    /* of a grid: in a block, up to 32 */
    /* Thread blocks, up to 16, that work together. In a grid they split a tile's last axis, or with
     * products on tensor cores share their loads. In a loop that only sums products, they split the
     * iterations. */
    int cluster TSR_ZERO_;
    tsr_tile_layout layout TSR_ZERO_; /* of a shared buffer */
    int padding TSR_ZERO_;            /* of a shared buffer: elements after each row or column */
} tsr_tile_op_desc;

/* Adds an operation to the innermost open body: tsr_tile_op(k, "sum", TSR_OPERANDS(x), ...). An
 * option that the operation does not take is a mistake. */
TSR_API_ tsr_tile_value tsr_tile_op(tsr_tile_kernel *kernel, const tsr_tile_op_desc *desc);
#define tsr_tile_op(kernel, ...)                                                                   \
    tsr_tile_op(kernel, TSR_DESC_(tsr_tile_op_desc, .name = __VA_ARGS__))

/* The same with operands only: tsr_tile_apply(k, "add", x, y). */
#define tsr_tile_apply(kernel, name, ...) tsr_tile_op(kernel, name, TSR_OPERANDS(__VA_ARGS__))

/* An argument of an open grid or loop, and a result of a closed loop or branch, counted from 0. */
TSR_API_ tsr_tile_value tsr_tile_argument(tsr_tile_kernel *kernel, tsr_tile_value opener, int n);
TSR_API_ tsr_tile_value tsr_tile_result(tsr_tile_kernel *kernel, tsr_tile_value opener, int n);

/* Discards the innermost open grid, loop or branch, with all that was added to it. A carried value
 * keeps its type, so a front end that finds a wider one at the end of the body cancels the loop,
 * widens the starting value, and builds the loop again. */
TSR_API_ void tsr_tile_cancel(tsr_tile_kernel *kernel);

/* ---- Types ---- */

typedef struct tsr_tile_type {
    tsr_dtype dtype;  /* 0 for what has no type, and after a mistake */
    tsr_coords shape; /* -1 for a tensor's extent that is not fixed */
    bool weak;
} tsr_tile_type;

TSR_API_ tsr_tile_type tsr_tile_type_of(const tsr_tile_kernel *kernel, tsr_tile_value value);

/* The type to which two values are promoted and broadcast. Its dtype is 0 if there is none. */
TSR_API_ tsr_tile_type tsr_tile_common_type(tsr_tile_type a, tsr_tile_type b);

/* ---- Running ---- */

#define TSR_KERNELS(...) TSR_LIST_(tsr_tile_candidate, __VA_ARGS__)
typedef tsr_tile_kernel *tsr_tile_candidate;

typedef struct tsr_tile_task_desc {
    tsr_header header;
    /* One kernel, or several for the runtime's tuner to choose among. Those have the same arguments
     * and the same parameters, and differ in the parameters' values. The first runs if calls are
     * not tuned. */
    tsr_list kernels TSR_ZERO_;
    /* Ranks compare their kernels, apart from source lines, unless this is true. It is for kernels
     * that compute the same, but are built to suit each rank's processor. */
    bool per_rank TSR_ZERO_;
} tsr_tile_task_desc;

/* Finishes the kernels, and makes a task with the first one's name and a variant for each target.
 * It follows the rules of tsr_runtime.h, and is refused if a kernel has a mistake. Equal kernels
 * give the same handle.
 *
 * Launch it with an access for each tensor, with the declared privilege, and with the scalars as
 * `.args`. READ_WRITE also serves for any privilege. A call that contradicts the declarations
 * fails. Code is compiled when a call first needs it, for that call's small extents; an extent
 * that then changes becomes a run-time value. The variant "cpu" needs `cc` on the PATH, unless the
 * code is in the cache on disk. The variant "ptx" needs NVRTC and sm_80 or later. It leaves out the
 * kernels that do not fit the GPU, and those that its cost model ranks far down. The variant
 * "tile_ir" needs sm_90 or later, and `tileiras` or the cache. It declines what it cannot compile.
 */
TSR_API_ tsr_task *tsr_tile_task(tsr_runtime *rt, const tsr_tile_task_desc *desc);
#define tsr_tile_task(rt, ...) tsr_tile_task(rt, TSR_DESC_(tsr_tile_task_desc, __VA_ARGS__))

/* Checks a call of a finished kernel before it is launched, as the task will. Of each view, only
 * `dtype`, `dims`, `lo` and `hi` matter. `error` is filled in if the result is not TSR_OK. */
TSR_API_ tsr_status tsr_tile_check(const tsr_tile_kernel *kernel, const tsr_view *views,
                                   int view_count, tsr_value args, tsr_tile_error *error);

/* Compiles a finished kernel for an architecture, such as 90 or 0x942, into the cache on disk. It
 * needs NVRTC or hiprtc but no GPU, and blocks. The code is what a job needs whose first call has
 * these views. Their strides and the alignment of their `data`, which may be NULL, matter too. If
 * `tileiras` is installed, the variant "tile_ir" is compiled as well. */
TSR_API_ tsr_status tsr_tile_compile(const tsr_tile_kernel *kernel, const tsr_view *views,
                                     int view_count, tsr_value args, int arch,
                                     tsr_tile_error *error);

/* The code of a finished kernel at one stage, for the caller to free(). The stages are "tile", the
 * text form; "c"; "cuda", "hip" and "opencl", which have a source for each grid, for aligned
 * tensors; and "tile_ir". `arch` is as above for "cuda", "hip" and "tile_ir", and otherwise 0. If
 * it fails it returns NULL and fills in `error`. */
TSR_API_ char *tsr_tile_code(const tsr_tile_kernel *kernel, const char *stage, int arch,
                             tsr_tile_error *error);

#endif
