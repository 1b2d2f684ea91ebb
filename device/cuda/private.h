/* What the files of the CUDA back end share. It calls a driver that is loaded at run time.
 *   backend.c   the table; opening a GPU; queues, which are streams; events; faults
 *   memory.c    the memory pool, pinned and mapped memory, and IPC
 *   moves.c     copies, fills, folds and conversions, with the kernels that ptx.c generates
 *   operator.c  the kernels that fold with the program's own operators
 *   kernel.c    the program's kernels, and tensor maps
 *   graphs.c    command graphs, which are CUDA graphs
 *   nvrtc.c     the compiler
 *   nccl.c      the collective library
 *
 * The HIP back end runs the same code, with its own functions in `driver` and `recent`. */
#pragma once

#include "device/cuda/driver.h"
#include "device/cuda/ptx.h"
#include "device/device.h"

struct cuda {
    struct device base;
    struct backend table; /* cuda_backend, without the parts that this driver lacks */
    struct driver driver;
    struct recent_driver recent;
    bool is_recent;        /* the driver is for CUDA 12.4 or later, so `recent` is loaded */
    const char *subject;   /* of messages: "the CUDA driver" */
    bool captures_in_line; /* a graph has no branches, and is not simplified */
    int capability;        /* ten times the compute capability; 0 under HIP */
    int device;
    int max_pitch; /* of the driver's 2D copies */
    struct CUctx_st *context;

    /* The runtime's own kernels. */
    struct CUmod_st *module;
    struct CUfunc_st *kernels[KERNEL_ACTIONS][DTYPE_COUNT];
    struct CUfunc_st *list_kernels[LIST_ACTIONS][DTYPE_COUNT];
    struct CUfunc_st *conversions[KERNEL_CHUNK + 1]; /* by the size of their word */
    struct CUfunc_st *pause;
    struct cuda_operator {
        struct CUmod_st *module; /* NULL unless it is the program's, and has been loaded */
        struct CUfunc_st *rows, *list;
        int size; /* of an element */
    } operators[TSR_LAST_OP_ + 1];

    struct CUmemPoolHandle_st *pool;
    bool may_have_surplus; /* in the pool */
    int failed_trims;
    int64_t next_trim;
    uint64_t allocation_count;
    size_t pinned; /* bytes of host memory */

    struct capture_context *capture_context; /* created for the first capture */
    struct queue call_queue;                 /* for the host's calls of command graphs; or zeros */
    struct CUevent_st *calls_made;
    struct capture *capture; /* in progress, or NULL */
};

static inline struct cuda *cuda_of(struct device *device) {
    return (struct cuda *)device;
}

/* Make the GPU's context current for a few calls, on any thread, and then restore the old one. */
static inline int cuda_push_context(const struct cuda *cuda) {
    return cuda->driver.cuCtxPushCurrent_v2(cuda->context);
}

static inline void cuda_pop_context(const struct cuda *cuda) {
    cuda->driver.cuCtxPopCurrent_v2(&(struct CUctx_st *){NULL});
}

/* ---- backend.c ---- */

extern const struct backend cuda_backend;

/* Turns a driver's result into a status. `what` follows "cannot", as in "create a stream". */
tsr_status cuda_check(const struct cuda *cuda, int result, const char *what, struct error *error);

/* The steps of opening a GPU. The last makes the pool, and loads the runtime's own kernels. */
int cuda_start_driver(struct cuda *cuda);
tsr_status cuda_choose_device(struct cuda *cuda, int number, struct error *error);
tsr_status cuda_fill_context(struct cuda *cuda,
                             tsr_status (*load_kernels)(struct cuda *, struct error *),
                             struct error *error);

/* Sets info->fabric to the GPU's NVLink cluster and clique, if NVML is installed and knows them. */
void cuda_identify_fabric(const char *pci_id, struct device_info *info);

/* ---- memory.c ---- */

extern const struct ipc_ops cuda_ipc;

tsr_status cuda_create_pool(struct cuda *cuda, struct error *error);
/* Gives the driver what the pool holds far beyond its use. `done` is an event that has happened. */
void cuda_trim_pool(struct cuda *cuda, struct CUevent_st *done);

tsr_status cuda_free_memory(struct device *device, size_t *bytes, struct error *error);
bool cuda_owns(struct device *device, const void *data, size_t size);
tsr_status cuda_allocate(struct queue *queue, size_t size, void **data, struct error *error);
tsr_status cuda_release(struct queue *queue, void *data, size_t size, struct error *error);
bool cuda_pin(struct device *device, void *data, size_t size);
void cuda_unpin(struct device *device, void *data, size_t size);
void *cuda_allocate_mapped(struct device *device, size_t size);
void cuda_release_mapped(struct device *device, void *data);

/* ---- moves.c ---- */

tsr_status cuda_upload(struct queue *queue, const struct move *move, struct error *error);
tsr_status cuda_download(struct queue *queue, const struct move *move, struct error *error);
tsr_status cuda_copy(struct queue *queue, const struct move *move, struct error *error);
tsr_status cuda_fill(struct queue *queue, const struct move *move, struct error *error);
tsr_status cuda_fold(struct queue *queue, const struct move *move, tsr_op op, struct error *error);
tsr_status cuda_move_list(struct queue *queue, const struct move_list *list, struct error *error);
tsr_status cuda_convert(struct queue *queue, const struct conversion *conversion,
                        struct error *error);

/* ---- operator.c ---- */

char *cuda_operator_source(const char *source, int size);
tsr_status cuda_load_operator(struct device *device, tsr_op op, int size, const void *image,
                              struct error *error);
void cuda_unload_operators(struct cuda *cuda);

/* ---- kernel.c, graphs.c and nccl.c ---- */

extern const struct kernel_ops cuda_kernels;
extern const struct command_graph_ops cuda_graphs;
extern const struct ccl_ops nccl_ops;

/* Opens a library with NCCL's interface. `load` works as library_load does, on a file of its
 * choice. */
struct ccl *nccl_open(const char *name,
                      tsr_status (*load)(const char *const *names, void *calls, struct error *),
                      const struct ccl_setup *setup, struct error *error);

void cuda_close_graphs(struct cuda *cuda);

/* Replaces cuLaunchKernelEx while a command is captured or updated. */
int cuda_capture_launch(struct cuda *cuda, const struct driver_launch *config,
                        struct CUfunc_st *function, void **args);
