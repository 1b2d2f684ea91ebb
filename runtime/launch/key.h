/* The keys of a launch. Three things must tell launches apart, and each needs a different part of
 * what the program said:
 *
 *                                        plan   recording   call log
 *   tag, grid, axes, ranks, replicated    x         x          x
 *   each access's structure               x         x          x
 *   which regions, by serial number                            x
 *   which roots, which regions take over            x
 *   the size of the arguments                       x          x
 *   addresses of functions and of .user   x         x
 *   priority                                        x
 *
 * A plan serves any regions of the same structure. The call log compares ranks, whose addresses and
 * priorities may differ. No key has the launch's line or the values of its arguments. A new keyword
 * of tsr_launch_desc or tsr_access is added to the keys and the transcript here, and nowhere else.
 */
#pragma once

#include "runtime/launch/logged.h"
#include "runtime/nodes/node.h"

_Static_assert(TSR_MAX_LAUNCH_FIELDS < 1 << 11, "a key has 11 bits for the count of accesses");

enum key_purpose { KEY_OF_PLAN, KEY_OF_RECORDING, KEY_OF_CALL_LOG };

/* Whether the fast paths of replay/ may look at a descriptor that has not been checked. */
static inline bool launch_is_usual(const tsr_runtime *rt, const tsr_task *task,
                                   const tsr_launch_desc *desc) {
    const tsr_list *list = &desc->access;
    return handle_usable(rt, (const struct handle *)task) && desc->args.size <= ARGS_IN_NODE &&
           (desc->args.data || !desc->args.size) && list->count <= TSR_MAX_LAUNCH_FIELDS &&
           (!list->count || (list->items && list->item_size == sizeof(tsr_access)));
}

static inline bool projection_is_readable(const tsr_projection *projection) {
    return projection->size == sizeof *projection &&
           (unsigned)projection->shift.count <= TSR_MAX_AXES &&
           (unsigned)projection->axes.count <= TSR_MAX_AXES &&
           (projection->args.data || !projection->args.size);
}

static inline bool ranks_are_readable(const tsr_list *ranks) {
    return ranks->items && ranks->item_size == sizeof(int) && ranks->count <= MAX_LISTED;
}

static inline struct digest digest_add_coords(struct digest key, const tsr_coords *coords) {
    for (int a = 0; a < coords->count; a++)
        key = digest_add(key, (uint64_t)coords->at[a]);
    return key;
}

/* For a few characters, this is much quicker than digest_string. */
static inline struct digest digest_add_name(struct digest key, const char *name) {
    uint64_t word = 0;
    for (; *name; name++) {
        if (word >> 56) key = digest_add(key, word), word = 0;
        word = word << 8 | (unsigned char)*name;
    }
    return digest_add(key, word);
}

static inline struct digest projection_digest(struct digest key, const tsr_projection *projection,
                                              enum key_purpose purpose) {
    key = digest_add(key, (uint64_t)projection->shift.count << 16 |
                              (uint64_t)projection->axes.count << 8 | projection->wrap);
    key = digest_add_coords(digest_add_coords(key, &projection->shift), &projection->axes);
    if (!projection->function) return key;
    key = digest_add(key, purpose == KEY_OF_CALL_LOG ? 1 : (uintptr_t)projection->function);
    if (purpose == KEY_OF_CALL_LOG) return key;
    return digest_bytes(key, projection->args.data, projection->args.size);
}

/* The key of all but the accesses. */
__attribute__((always_inline)) static inline struct digest
keywords_key(const tsr_task *task, const tsr_launch_desc *desc, enum key_purpose purpose) {
    uint64_t sizes = desc->access.count;
    if (purpose != KEY_OF_PLAN) sizes += desc->args.size << 11;
    if (purpose == KEY_OF_RECORDING) sizes |= (uint64_t)(unsigned)desc->priority << 32;
    struct digest key = purpose == KEY_OF_CALL_LOG ? (struct digest){task->serial << 40 | sizes, 0}
                                                   : digest_add(task->key, sizes);
    key = digest_add(key, desc->tag);
    if (desc->replicated) key = digest_add(key, 3);
    if (desc->grid.count)
        key = digest_add_coords(digest_add(key, 4 + (uint64_t)desc->grid.count), &desc->grid);
    if (desc->axes) key = digest_add_name(digest_add(key, 1), desc->axes);
    if (desc->ranks.count)
        key = digest_bytes(digest_add(key, 2), desc->ranks.items, desc->ranks.count * sizeof(int));
    return key;
}

/* Adds all of an access but its projection. */
__attribute__((always_inline)) static inline struct digest access_key(struct digest key,
                                                                      const tsr_access *access,
                                                                      tsr_target target,
                                                                      enum key_purpose purpose) {
    /* Only a REDUCE or an APPEND heeds `op`, but a recording can do without that test. */
    bool has_op = purpose == KEY_OF_RECORDING || access->privilege >= TSR_PRIVILEGE_REDUCE;
    uint64_t how = (uint64_t)(has_op ? access->op : 0) << 32 ^ (uint64_t)access->privilege << 3 ^
                   (uint64_t)!target.region << 2 ^ (uint64_t)!access->projection << 1 ^
                   access->packed;
    /* A handle's key is random, so the small numbers may share a round with it. */
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): its handle has been checked
    struct digest handle = target.region ? target.region->key : target.partition->key;
    const struct root *root = target_region(target)->root;
    uint64_t which = purpose == KEY_OF_RECORDING  ? root->recording_key
                     : purpose == KEY_OF_CALL_LOG ? root->serial
                                                  : 0;
    /* The log keeps only 64 bits of a key. */
    if (purpose == KEY_OF_CALL_LOG)
        return digest_add(key, handle.a + which * 0x9e3779b97f4a7c15U + how);
    return digest_add(digest_add(key, handle.a + which), handle.b + how);
}

/* A recording's key is taken before the launch is checked, and this returns false if the descriptor
 * cannot be read safely. The other keys are of launches that have been checked. It is always
 * inlined, so each caller pays only for its own column of the table. */
__attribute__((always_inline)) static inline bool launch_key(const tsr_runtime *rt,
                                                             const tsr_launch_desc *desc,
                                                             enum key_purpose purpose,
                                                             struct digest *out) {
    const tsr_list *list = &desc->access;
    bool is_unchecked = purpose == KEY_OF_RECORDING;
    const tsr_task *task = handle_from_program(desc->task);
    if (is_unchecked &&
        (!launch_is_usual(rt, task, desc) || (unsigned)desc->grid.count > TSR_MAX_AXES))
        return false;
    if (is_unchecked && desc->ranks.count && !ranks_are_readable(&desc->ranks)) return false;

    struct digest key = keywords_key(task, desc, purpose);
    const char *item = list->items;
    size_t item_size = is_unchecked ? sizeof(tsr_access) : list->item_size;
    for (size_t a = 0; a < list->count; a++, item += item_size) {
        const tsr_access *access = (const tsr_access *)item;
        tsr_target target = target_from_program(access->target);
        if (is_unchecked && !handle_usable(rt, target_handle(target))) return false;
        key = access_key(key, access, target, purpose);
        if (!access->projection) continue;
        if (is_unchecked && !projection_is_readable(access->projection)) return false;
        key = projection_digest(key, access->projection, purpose);
    }
    *out = key;
    return true;
}

static inline uint64_t log_key_of(struct digest key, bool is_index) {
    return digest_add(key, key.b + is_index).a;
}

static inline uint64_t launch_log_key(const tsr_runtime *rt, const tsr_launch_desc *desc,
                                      bool is_index) {
    struct digest key;
    launch_key(rt, desc, KEY_OF_CALL_LOG, &key);
    return log_key_of(key, is_index);
}

/* ---- Transcripts ---- */

/* Notes what a recording's key depends on, as the program gave it. The descriptor need not have
 * been checked if it is only compared. */
__attribute__((always_inline)) static inline bool launch_transcribe(struct transcriber *to,
                                                                    const tsr_launch_desc *desc) {
    const tsr_list *list = &desc->access;
    if (!transcribe(to, TRANSCRIPT_OF_LAUNCH) || !transcribe(to, (uintptr_t)desc->task) ||
        !transcribe(to, desc->args.size) || !transcribe(to, list->count) ||
        !transcribe(to, desc->tag) ||
        !transcribe(to, (uint64_t)(unsigned)desc->priority << 32 | (unsigned)desc->grid.count) ||
        !transcribe(to, desc->ranks.count) ||
        !transcribe(to, (uint64_t)!desc->axes << 1 | desc->replicated) ||
        (desc->args.size && !desc->args.data) ||
        (list->count && (!list->items || list->item_size != sizeof(tsr_access))))
        return false;
    for (int a = 0; a < desc->grid.count; a++)
        if (!transcribe(to, (uint64_t)desc->grid.at[a])) return false;
    for (const char *letter = desc->axes; letter; letter = *letter ? letter + 1 : NULL)
        if (!transcribe(to, (unsigned char)*letter)) return false;
    if (desc->ranks.count && !ranks_are_readable(&desc->ranks)) return false;
    for (size_t r = 0; r < desc->ranks.count; r++)
        if (!transcribe(to, (unsigned)((const int *)desc->ranks.items)[r])) return false;

    const tsr_access *access = list->items;
    for (size_t left = list->count; left; left--, access++) {
        if (!transcribe(to, (uintptr_t)access->target.region) ||
            !transcribe(to, (uintptr_t)access->target.partition) ||
            !transcribe(to, (uint64_t)access->op << 32 | (unsigned)access->privilege) ||
            !transcribe(to, (access->projection ? 2U : 0U) + access->packed))
            return false;
        if (!access->projection) continue;
        if (!projection_is_readable(access->projection)) return false;
        struct digest key = projection_digest(DIGEST_EMPTY, access->projection, KEY_OF_RECORDING);
        if (!transcribe(to, key.a) || !transcribe(to, key.b)) return false;
    }
    return true;
}
