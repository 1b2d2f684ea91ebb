/* The table of functions that a back end fills in. device/device.h gives an overview, and has the
 * calls that the rest of the runtime makes.
 *
 * Any entry that is not marked as optional must be set. Unless its comment says otherwise, an entry
 * is called by one thread at a time, which has called `enter`, and it enqueues its work without
 * blocking. */
#pragma once

#include "device/block.h"
#include <tsr_code.h>
#include <tsr_mapper.h>

/* A back end defines these four as it likes. */
struct device_event;
struct device_module;
struct device_kernel;
struct command_graph;

struct device_info {
    char name[96];
    int index, count; /* among the devices of its back end that this process sees */
    int arch;         /* as in `limits` */
    int driver_version;
    char driver_name[64]; /* with the version, for people to read */
    tsr_gpu_info limits;
    size_t memory;
    unsigned char uuid[16];
    unsigned char fabric[20]; /* equal for GPUs that one fabric joins across hosts; else zeros */
    double link_speed; /* in bytes a second, to the host's other GPUs together; 0 if not known */
};

/* The first member of a back end's own struct for an open device. */
struct device {
    const struct backend *backend; /* it lacks the optional parts that this driver lacks */
    struct device_info info;
    const char *why_no_kernels; /* set if backend->kernels is NULL */
    struct table modules;       /* kept by device/device.c */
    struct portable *portable;  /* the kernels of device/portable/, or NULL */
};

/* Runs work on one device, in order. If a queue could not be created, `native` is NULL; calls on
 * such a queue may fail, but must not crash. */
struct queue {
    struct device *device;
    void *native; /* the back end's own handle */
};

/* ---- Optional part: the program's kernels ---- */

struct kernel_launch {
    struct device_kernel *kernel;
    unsigned grid[3], block[3], cluster[3]; /* no extent is 0 */
    size_t shared;
    bool persistent, starts_early; /* as in tsr_kernel_desc */
    const tsr_value *args;
    size_t arg_count;
};

struct kernel_ops {
    /* An image is the compiler's output, or code that the program gave. These two may wait for the
     * whole device, and return NULL if they fail. */
    struct device_module *(*load_module)(struct device *, const void *image, struct error *);
    struct device_kernel *(*load_kernel)(struct device *, struct device_module *, const char *name,
                                         struct error *);
    void (*unload_module)(struct device *, struct device_module *); /* from any thread */
    void (*unload_kernel)(struct device_kernel *);                  /* likewise */

    /* If a block needs more than the device has, returns TSR_ERROR_MEMORY and enqueues nothing. */
    tsr_status (*launch)(struct queue *, const struct kernel_launch *, struct error *);

    /* Optional. Does the work of tsr_call_tensor_map. */
    tsr_status (*tensor_map)(struct device *, tsr_tensor_map *map, const tsr_view *view,
                             const tsr_coords *box, int swizzle, struct error *);

    /* Optional, together. For an operator of the program's, whose elements have `size` bytes. The
     * first turns its source into that of a module, which the caller compiles and frees. After the
     * second has loaded the image, `fold` and `move_list` take that operator. */
    char *(*operator_source)(const char *source, int size);
    tsr_status (*load_operator)(struct device *, tsr_op, int size, const void *image,
                                struct error *);
};

/* ---- Optional part: a compiler, which may be called from any thread ---- */

struct blob {
    void *data; /* from malloc */
    size_t size;
};

struct jit_source {
    const char *name; /* of the file, in the log */
    const char *text;
    const tsr_include *includes; /* in addition to the device headers */
    size_t include_count;
    const char *options;   /* separated by spaces; may be NULL */
    int arch;              /* as in device_info; the code may use features that only it has */
    const char *directory; /* from which a relative -I starts; NULL for the current one */
    struct device *device; /* read only by a compiler that `needs_device` */
};

struct compiler_ops {
    bool needs_device;
    const char *no_contraction; /* the option that keeps it from fusing products and sums */

    /* Loads a release whose code runs on this version of the driver; 0 accepts any release. Only
     * the first call chooses. */
    tsr_status (*load)(int driver_version, struct error *);

    /* After a load: the digest of the release and of the built-in headers, for the cache's keys. */
    struct digest (*identity)(const struct jit_source *);

    /* A mistake in the source is TSR_ERROR_ARGUMENT, with as much of the log as fits. Unless `log`
     * is NULL, it receives the whole log, which the caller frees. */
    tsr_status (*compile)(const struct jit_source *, struct blob *image, char **log,
                          struct error *);
};

/* ---- Optional part: command graphs ----
 *
 * A command graph is a piece of work that is captured once and launched many times. It is a list of
 * commands, which the caller has put on branches. The commands of a branch run in order. Each
 * branch has a queue that no other work uses. So the state that a command keeps for each queue is
 * safe, provided that all graphs are launched on one queue. A back end with this part must also
 * have `delay`. */

enum { BRANCHES = 8 };

struct graph_command {
    enum command_kind {
        COMMAND_OWN,         /* all its work goes through this table, so it can be updated */
        COMMAND_FOREIGN,     /* it may use the native queue, and cannot be updated */
        COMMAND_REPLACEABLE, /* foreign, and captured so that it can be, at some cost */
        COMMAND_CCL          /* it calls the collective library, and cannot be updated */
    } kind;
    int branch;
    int after[BRANCHES]; /* for each other branch, an earlier command there to follow; or -1 */
};

/* Enqueues the work of a command, and returns whether it could. It cannot allocate device memory.
 */
typedef bool command_fn(void *context, int command, struct queue *queue);

struct command_graph_ops {
    /* Runs nothing on the device. Returns NULL if a command fails, or does more than run kernels,
     * set or copy device memory, and call the collective library. `failed` is then that command, or
     * -1 if the cause lies elsewhere. */
    struct command_graph *(*capture)(struct device *, const struct graph_command *, int count,
                                     command_fn *run, void *context, int *failed);

    /* Calls a command again, and stores its new arguments and shapes in the graph, for later
     * launches. Returns false if the command fails or now has other kernels. The graph must then
     * not be launched until an update of that command succeeds. */
    bool (*update)(struct device *, struct command_graph *, int command, command_fn *run,
                   void *context);

    tsr_status (*launch)(struct queue *, const struct command_graph *, struct error *);
    void (*destroy)(struct device *, struct command_graph *); /* allowed while it runs */
    bool (*is_capturing)(const struct device *);              /* or updating */

    /* Counts calls of `allocate`, which shows the work that cannot be captured. */
    uint64_t (*allocation_count)(const struct device *);
};

/* ---- Optional part: finding the kernel that has faulted ---- */

struct fault_ops {
    /* Whether a kernel has faulted, which ruins the device. If so, the error is just the reason. */
    bool (*has_faulted)(struct queue *, struct error *);

    /* A marker is a word of mapped memory that a queue writes when it gets there. Unlike an event,
     * it can be read after a fault. A write that returns false has only been left out. */
    bool (*write_marker)(struct queue *, uint32_t *marker, uint32_t value);
};

/* ---- Optional part: memory that other processes on the same device can map ---- */

struct ipc_handle {
    char bytes[64];
};

/* Any thread may call these, without `enter`. Every process must unmap the memory before its owner
 * releases it. */
struct ipc_ops {
    void *(*allocate)(struct device *, size_t size, struct ipc_handle *); /* or NULL */
    void (*release)(struct device *, void *data);
    tsr_status (*map)(struct device *, const struct ipc_handle *, void **data, struct error *);
    void (*unmap)(struct device *, void *data);
};

/* ---- Optional part: a collective communication library (CCL), such as NCCL or RCCL ----
 *
 * All ranks make their calls in the same order. Buffers are device memory. */

/* The first member of a back end's own struct for the loaded library. */
struct ccl {
    const struct ccl_ops *ops;
    int version; /* 10000 * major + 100 * minor + patch */
    /* Whether a call in a command graph matches a peer's call outside one. Each rank can then
     * choose alone, at each call. All graphs must be destroyed before their communicators. */
    bool may_be_captured;
};

/* Likewise for a communicator. */
struct ccl_comm {
    struct ccl *ccl;
};

struct ccl_setup {
    int rank;
    bool one_host;   /* all ranks are on one host, and so can use the loopback interface */
    bool shared_gpu; /* some ranks share a GPU */
};

/* Names a communicator while its members join it. */
struct ccl_id {
    char bytes[128];
};

/* A collective on `data`, which holds the members' parts one after another. The part of member m
 * is the elements from offsets[m] up to offsets[m + 1]. Parts may be uneven or empty.
 *   all_reduce, reduce, broadcast  work on all of `data`; only the last offset matters
 *   reduce_scatter                 puts the result in each member's own part, and leaves the rest
 *                                  undefined
 *   all_gather                     takes each member's own part
 * A collective works in place, with two exceptions. A reduction may have a `result`, which receives
 * just this member's totals. The others may have a `source`, which holds just what it gives. */
struct ccl_collective {
    tsr_collective kind;
    void *data, *result, *source;
    const int64_t *offsets;
    int root; /* a member */
    tsr_dtype dtype;
    tsr_op op;
};

/* The type as which a collective library reduces `dtype` with `op`, or moves it if `op` is 0. This
 * is DTYPE_NONE if the libraries cannot: they have no 16-bit integers and no complex product, and
 * they reduce 8-bit floats only on some GPUs, and with saturation. */
static inline tsr_dtype ccl_dtype(tsr_dtype dtype, tsr_op op) {
    if (!op || dtype == TSR_BOOL) return TSR_U8;
    if (dtype_is_complex(dtype)) return op == TSR_SUM ? dtype_table[dtype].part : DTYPE_NONE;
    return tsr_dtype_size(dtype) == (dtype_is_real(dtype) ? 1 : 2) ? DTYPE_NONE : dtype;
}

struct ccl_message {
    void *data;
    size_t size; /* in bytes */
    int peer;    /* a member */
    bool send;
};

struct ccl_ops {
    /* Loads the library, and opens no socket. The error says why the library cannot be used. This
     * and the next may set environment variables, so they are called before threads start. */
    struct ccl *(*open)(const struct ccl_setup *, struct error *);
    /* Makes the library follow the `algorithm` that `collectives` is given. */
    void (*enable_algorithms)(const char *plugin_directory);
    void (*close)(struct ccl *);

    /* One member creates the id, on any thread, and sends it to the others. */
    tsr_status (*create_id)(struct ccl *, struct ccl_id *, struct error *);
    /* Blocks until all `size` members have called it. */
    struct ccl_comm *(*create_comm)(struct ccl *, const struct ccl_id *, int member, int size,
                                    struct error *);
    void (*destroy_comm)(struct ccl_comm *); /* once all its work has ended */

    /* If a link breaks under a call that is already on its queue, that call never ends, and only
     * this reports the failure. Any one thread calls it now and then. It does not block. */
    tsr_status (*poll)(struct ccl *, struct error *);

    /* These return once the work is on the queue. At the first use of a peer or of an algorithm,
     * that is only after the other members have made their calls. The collectives are of one kind,
     * and share a kernel. The algorithm is ring, tree or NVLS; any other leaves the choice to the
     * library. The messages of an exchange make progress together. */
    tsr_status (*collectives)(struct ccl_comm *, struct queue *, const struct ccl_collective *,
                              size_t count, tsr_algorithm, struct error *);
    tsr_status (*exchange)(struct ccl_comm *, struct queue *, const struct ccl_message *,
                           size_t count, struct error *);
};

/* ---- The table ---- */

enum { DEVICE_CURRENT = -1 }; /* the device that the program has made current on this thread */
enum { GPU_MEMORY_ALIGNMENT = 256 };

struct backend {
    const char *name;
    tsr_processor processor; /* of the task variants that its devices run */
    /* When a process checks a device of it against the CPU; see device/probe.c. */
    enum { PROBE_NEVER, PROBE_IF_CHECKING, PROBE_ALWAYS } probing;

    /* Devices. `open` takes device `number` modulo their count, or DEVICE_CURRENT, and its error
     * says why there is none to use. Any thread may call the first four entries, and they leave
     * the thread's current device as it was. */
    struct device *(*open)(int number, struct error *);
    void (*close)(struct device *);
    /* Page cache in the device's memory counts as free. */
    tsr_status (*free_memory)(struct device *, size_t *bytes, struct error *);
    /* Optional. Whether the program has allocated all these bytes on the device. */
    bool (*owns)(struct device *, const void *data, size_t size);
    /* Optional. Whether the host has a GPU for it, if it also opens other devices. */
    bool (*finds_gpu)(struct error *);
    /* Optional. Makes the device current on this thread. */
    tsr_status (*enter)(struct device *, struct error *);

    /* Memory is allocated and released in the order of a queue, and its reuse never makes one queue
     * wait for another. A GPU aligns it to GPU_MEMORY_ALIGNMENT, and the host as malloc does. A
     * lack of memory is TSR_ERROR_MEMORY. Only the host needs the size to release memory.
     *
     * Callers add offsets to a device address and compare it, but never read through it. So a back
     * end whose memory is a buffer and an offset may reserve a range of unused addresses for each
     * buffer, and look the buffer up by address. */
    tsr_status (*allocate)(struct queue *, size_t size, void **data, struct error *);
    tsr_status (*release)(struct queue *, void *data, size_t size, struct error *);
    /* Optional. Page-locks host memory, so that copies of it are faster and do not block. The back
     * end may refuse. Both may wait for the whole device. */
    bool (*pin)(struct device *, void *data, size_t size);
    void (*unpin)(struct device *, void *data, size_t size);
    /* Optional, together. Host memory that is also device memory, at the same address. It starts as
     * zeros, or is NULL. Any thread may call these, and they may wait for the whole device. */
    void *(*allocate_mapped)(struct device *, size_t size);
    void (*release_mapped)(struct device *, void *data);

    /* Copies from and to the host. With memory that is not pinned, they may block until done. */
    tsr_status (*upload)(struct queue *, const struct move *, struct error *);
    tsr_status (*download)(struct queue *, const struct move *, struct error *);
    /* Work within the device. Every back end gives the same bits as the host, NaNs included. The
     * operator is a built-in one or one that has been loaded; or in `fold` and for real numbers,
     * OP_ADD_TO_ZERO. */
    tsr_status (*copy)(struct queue *, const struct move *, struct error *);
    tsr_status (*fill)(struct queue *, const struct move *, struct error *);
    tsr_status (*fold)(struct queue *, const struct move *, tsr_op, struct error *);
    tsr_status (*move_list)(struct queue *, const struct move_list *, struct error *);
    tsr_status (*convert)(struct queue *, const struct conversion *, struct error *);

    /* Queues. */
    tsr_status (*create_queue)(struct device *, void **native, struct error *);
    void (*destroy_queue)(struct queue *);                /* called only if `native` is not NULL */
    tsr_status (*finish)(struct queue *, struct error *); /* blocks until the queue is empty */
    bool (*is_busy)(struct queue *);                      /* optional, without command graphs */
    /* Has some thread call the function when the queue gets there. The function must not call the
     * back end. After an error on the device, it may never be called. */
    tsr_status (*notify)(struct queue *, void (*function)(void *), void *argument, struct error *);
    /* Optional. For a queue that the program names: a handle that any thread can use in its place.
     */
    void *(*share_queue)(void *native);
    /* Optional, together. If the library's own handles are not `native` and the addresses. The
     * second returns the buffer that holds an address, or NULL. */
    void *(*library_queue)(const struct queue *);
    void *(*library_buffer)(struct device *, const void *address, size_t *offset);
    /* Optional. Keeps the queue busy for about this long. */
    tsr_status (*delay)(struct queue *, int64_t ns, struct error *);

    /* Events. An event happens when its queue reaches the place where it was last recorded. */
    tsr_status (*create_event)(struct device *, bool timed, struct device_event **, struct error *);
    void (*destroy_event)(struct device *, struct device_event *); /* not called for NULL */
    tsr_status (*record)(struct queue *, struct device_event *, struct error *);
    tsr_status (*wait)(struct queue *, struct device_event *, struct error *); /* the queue waits */
    tsr_status (*query)(struct device *, struct device_event *, bool *happened, struct error *);
    /* Optional. The time between two timed events, which have both happened. */
    tsr_status (*elapsed)(struct device *, struct device_event *first, struct device_event *second,
                          int64_t *ns, struct error *);

    /* The optional parts. */
    const struct kernel_ops *kernels;
    const struct compiler_ops *compiler;
    const struct command_graph_ops *command_graphs;
    const struct fault_ops *faults;
    const struct ipc_ops *ipc;
    const struct ccl_ops *ccl;
};
