/* Tensors.
 *
 * A tensor that *shares* memory with the program cannot rely on its own region, because the program
 * may write that memory between any two calls. So every call brackets its work with array_open and
 * array_close. For such a tensor they attach the memory to a temporary region, and destroy that
 * region again, which waits for the work. An exported tensor shares the memory of a lease on its
 * own region, and goes back to that region at the first call after the last export has ended. */
#pragma once

#include "compiler/buffer/buffer.h"

struct tsr_array {
    tsr_array_info info;
    tsr_runtime *rt;
    atomic_long references;
    struct sharding sharding;
    struct buffer *own; /* NULL if tsr_array_share made the tensor */

    bool is_shared;
    tsr_strided memory;
    struct buffer *temporary; /* between array_open and array_close */
    bool is_being_written;    /* likewise */
    tsr_lease *lease;
    atomic_long exports;
    void (*on_release)(void *user);
    void *user;
};

/* ---- array.c ---- */

/* Copies a descriptor, or refuses it. Also returns any error that stands. */
tsr_status array_read_desc(tsr_runtime *rt, void *desc, size_t size, const void *given);

/* Refuses a list whose items are not of this size, and a tensor that is NULL or not `rt`'s. */
tsr_status array_check_list(tsr_runtime *rt, const tsr_list *list, size_t item_size, tsr_site site);
tsr_status array_check(tsr_runtime *rt, const tsr_array *array, tsr_site site);

/* A tensor with no buffer yet. It folds only dimensions in the bit set `foldable`. */
tsr_array *array_new(tsr_runtime *rt, const tsr_array_desc *desc, unsigned foldable);
struct buffer *array_new_buffer(const tsr_array *array, const char *name, tsr_site site);

/* Follows each change of a tensor's values. */
tsr_status array_deliver(tsr_array *array, tsr_site site);

/* ---- create.c ---- */

/* Copies between two tensors of one type and shape. If they are folded differently, or `to` is not
 * split, one rank moves all the elements. */
tsr_status array_copy(tsr_array *to, tsr_array *from, tsr_site site);

/* ---- share.c ---- */

/* Attaches `memory` as a piece of the target. Only the ranks in `ranks` give any. */
tsr_status share_attach(const tsr_array *array, tsr_target target, tsr_list ranks, int64_t piece,
                        const tsr_strided *memory, bool writes, tsr_site site);

/* Waits for the work on a buffer with attached memory, and frees the buffer. */
tsr_status share_destroy(struct buffer *buffer, tsr_site site);

struct buffer *share_open(tsr_array *array, bool writes, tsr_site site);
tsr_status share_close(tsr_array *array, tsr_site site);

/* Returns the storage that a call is to use, or NULL if it is refused. Opening a tensor that is
 * open changes nothing, so a call opens first those that it writes. */
static inline struct buffer *array_open(tsr_array *array, bool writes, tsr_site site) {
    return array->is_shared ? share_open(array, writes, site) : array->own;
}

static inline tsr_status array_close(tsr_array *array, tsr_site site) {
    return array->temporary ? share_close(array, site) : TSR_OK;
}
