/* What a task's function sees. Include tsr_runtime.h rather than this file.
 *
 * The tsr_call_* functions may be called only inside a task, on that task's `call`, and never
 * block. Misusing one fails the task, whatever that returns, and gives zeros or NULL. Of the rest
 * of the runtime, a task may call only tsr_nested.h, and what says so. */
#ifndef TSR_CALL_H
#define TSR_CALL_H

#include "tsr_view.h"

typedef struct tsr_call tsr_call;
struct CUstream_st;
struct ihipStream_t;
struct _cl_command_queue;
struct _cl_mem;

/* Every call of a task, or of an operator's `.fold`, starts in the same conditions on whichever
 * thread runs it. Changes that it makes to them reach neither the program nor later calls.
 *  - Rounding, flush-to-zero and traps are as they were at tsr_init. Built-in operators and
 *    conversions from files always use the default modes.
 *  - Of the floating-point flags, only FE_INEXACT is set. On x86-64, clear the flags of long
 *    double arithmetic before you test them.
 *  - The stack has the size of `ulimit -s`, but at least 8 MiB, and thread-local data takes none
 *    of it. "unlimited" gives 256 MiB, or a 256th of `ulimit -v` if that is less.
 *  - The locale is the global one, and errno is 0. The program's omp_set_num_threads has no effect.
 *  - A C++ exception unwinds only the task, and is reported as the task's failure.
 * A task cannot rely on the thread's identity, its thread-local variables or its signal mask.
 * The runtime's threads block the program's signals, so none interrupts a task with `.effects`. */

/* A task's function. Any result but TSR_OK is a failure, which ends the job. */
typedef tsr_status (*tsr_task_fn)(tsr_call *call);

/* Return a view of the launch's access number `access`, counted from 0. tsr_call_view gives the
 * access's first field, and tsr_call_field gives the named field. */
TSR_API_ tsr_view tsr_call_view(tsr_call *call, int access);
TSR_API_ tsr_view tsr_call_field(tsr_call *call, int access, const char *name);

/* Returns the elements of the access's piece. In a GPU variant the runs are in device memory. They
 * stay valid as long as memory from tsr_call_scratch does. */
TSR_API_ tsr_elements tsr_call_elements(tsr_call *call, int access);

TSR_API_ int tsr_call_access_count(const tsr_call *call);
TSR_API_ tsr_privilege tsr_call_privilege(tsr_call *call, int access);
TSR_API_ tsr_op tsr_call_op(tsr_call *call, int access); /* 0 unless it is a REDUCE */

/* The launch's `.args`, in host memory aligned for any standard type; NULL if it had none. */
TSR_API_ const void *tsr_call_args(const tsr_call *call);
TSR_API_ size_t tsr_call_args_size(const tsr_call *call);

/* The `.user` of the variant that is running, or else that of its task. */
TSR_API_ void *tsr_call_user(const tsr_call *call);

/* This call's point in the launch's grid, and its row-major number. A single task is point 0. */
TSR_API_ tsr_coords tsr_call_point(const tsr_call *call);
TSR_API_ int64_t tsr_call_point_index(const tsr_call *call);

/* The rank that the call runs on. A result that depends on it depends on the mapper. */
TSR_API_ int tsr_call_rank(const tsr_call *call);

/* Whether the result must have the same bits in every run: under TSR_REPRODUCIBLE, and in a
 * replica. The task must then not add floating-point numbers with unordered atomics. */
TSR_API_ bool tsr_call_is_reproducible(const tsr_call *call);

/* Whether the task must set every element of this access and not read it. True for WRITE, and for
 * a REDUCE into which nothing is folded yet, if the variant has `.overwrites` (BLAS's beta = 0).
 * Never true for a floating-point TSR_MIN or TSR_MAX. */
TSR_API_ bool tsr_call_overwrites(tsr_call *call, int access);

/* The stream on which a CUDA variant enqueues its work. The variant must not wait for that work.
 * The stream is both a cudaStream_t and a CUstream, of the current, primary context. NULL on any
 * other processor. */
TSR_API_ struct CUstream_st *tsr_call_cuda_stream(const tsr_call *call);

/* The same for the other back ends: a hipStream_t, and an in-order cl_command_queue. */
TSR_API_ struct ihipStream_t *tsr_call_hip_stream(const tsr_call *call);
TSR_API_ struct _cl_command_queue *tsr_call_opencl_queue(const tsr_call *call);

/* Under OpenCL, nothing can be read through a device address, such as a view's `data`. This returns
 * the cl_mem that holds the address, and sets `offset` in bytes. It gives NULL for NULL. */
TSR_API_ struct _cl_mem *tsr_call_opencl_buffer(tsr_call *call, const void *address,
                                                size_t *offset);

/* What runs this call. */
TSR_API_ tsr_processor tsr_call_processor(const tsr_call *call);

/* Uninitialised memory that lasts until this call's work has ended, aligned to 256 bytes: on the
 * device in a GPU variant, else on the host. Returns NULL, and fails the task, if there is none.
 */
TSR_API_ void *tsr_call_scratch(tsr_call *call, size_t size);

/* Gives a failure its reason: `return tsr_call_fail(call, "pivot %d is zero", k);` */
TSR_API_ tsr_status tsr_call_fail(tsr_call *call, const char *format, ...) TSR_PRINTF_(2, 3);

#endif
