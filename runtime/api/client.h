/* What io/ needs of the runtime, beyond the public calls. It sees none of the runtime's structs. */
#pragma once

#include "runtime/refusals/descriptors.h"
#include "runtime/refusals/refusals.h"
#include "transport/network.h"

/* Starts a public call on a runtime, and copies the caller's descriptor, of whatever version, over
 * `desc`. Anything but TSR_OK is already reported, and is for the call to return. */
tsr_status api_begin_with(tsr_runtime *rt, const tsr_header *given, void *desc, size_t size);
#define API_BEGIN(rt, given, desc)                                                                 \
    api_begin_with(rt, (const tsr_header *)(given), desc, sizeof *(desc))

/* What a file call's region or partition is. */
struct target_info {
    tsr_runtime *rt;
    tsr_region *region; /* the target, or the region that it partitions */
    const char *name;
    int field_count;
    struct {
        const char *name;
        tsr_dtype dtype;
        int size;
        bool has_default_name;
    } fields[TSR_MAX_FIELDS];
    bool has_several_fields; /* in the region, whichever fields the target chooses */
    bool periodic;           /* the region is a piece that wraps round */
    bool sparse;             /* some piece is not a box within the region */
    bool disjoint;           /* different pieces do not overlap */
    bool complete;           /* the pieces cover the region */
};

/* As api_begin_with, for a call on a target, whose handle it checks. */
tsr_status client_begin_target(tsr_target target, const tsr_header *given, void *desc, size_t size,
                               bool writes, struct target_info *info);

/* Adds a call to the call log, before its first client_agree. Ranks must agree only on the verb. */
void client_note(tsr_runtime *rt, const char *verb, const char *path);

/* Blocks until every rank has called it, but not for launched work. If any rank passes an error,
 * all refuse the call with that of the lowest such rank. If they pass different digests, all refuse
 * it with `mismatch`. `error->status` is TSR_OK on a rank that has none. */
tsr_status client_agree(tsr_runtime *rt, tsr_site site, const struct error *error,
                        struct digest digest, const char *mismatch);

/* A call that will wait for launched work starts with the first, which is where it may be
 * interrupted. The second is tsr_wait within another call: it is not interrupted, and reports no
 * isolated failure. */
tsr_status client_await_all(tsr_runtime *rt);
tsr_status client_wait(tsr_runtime *rt, tsr_site site);

/* If failures are isolated, waits for the target's values, and refuses the call if they are
 * poisoned. */
tsr_status client_await_values(tsr_target target);

struct job *client_job(tsr_runtime *rt);
struct network *client_network(tsr_runtime *rt); /* NULL with one rank */
const struct settings *client_settings(tsr_runtime *rt);
tsr_runtime *client_runtime(const tsr_call *call);

/* Work that goes on outside the graph after its call has returned, as writing a checkpoint does. A
 * runtime has at most one, and finishes it in tsr_wait and before the job ends. */
struct background_work {
    void (*finish)(struct background_work *work); /* blocks until it is over, and frees it */
};

struct background_work *background_get(tsr_runtime *rt); /* or NULL */
void background_set(tsr_runtime *rt, struct background_work *work);
void background_await(tsr_runtime *rt); /* finishes it, if there is one */

/* Between row-major views of one shape, on the host. Any thread may call it. */
void client_copy_view(tsr_runtime *rt, const tsr_view *to, const tsr_view *from);

/* Boxes that hold each element of a dense region once: the blocks of `model` if it merely has
 * halos, and otherwise one for each rank. `model` may be NULL. */
tsr_partition *client_blocks(tsr_region *region, const tsr_partition *model);
void client_blocks_discard(tsr_partition *blocks, tsr_site site);

/* Calls `then`, on any thread, once all of this rank's work so far has ended; it must not block.
 * Nothing later waits for that. Returns the node that calls it. */
uint64_t client_after_all(tsr_runtime *rt, void (*then)(void *context, bool failed), void *context);

/* Blocks until the node `after_all` has ended, and then until a checkpoint's thread has.
 * `is_over` returns whether the thread has already ended. If not, `is_over` must arrange for the
 * thread to pass `sleeper` to client_wake. */
struct node;
void client_sleep(tsr_runtime *rt, uint64_t after_all,
                  bool (*is_over)(void *context, struct node *sleeper), void *context);
void client_wake(struct node *sleeper);
