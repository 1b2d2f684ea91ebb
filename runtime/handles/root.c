/* What all handles to one region share: its fields, and the choices of them that handles carry. */
#include "data/instances/lookup.h"
#include "runtime/context/context.h"
#include "runtime/handles/handles.h"

#include <stdio.h>

size_t identifier_length(const char *text) {
    size_t length = 0;
    for (char c; (c = text[length]) == '_' || (c >= '0' && c <= '9') ||
                 ((c | 32) >= 'a' && (c | 32) <= 'z');)
        length++;
    return length;
}

static struct digest add_field_key(struct digest key, const char *name, size_t size,
                                   tsr_dtype dtype) {
    return digest_add(digest_string(key, name), (uint64_t)size << 8 | dtype);
}

static const struct field_set *intern_set(struct root *root, struct field *const *fields,
                                          int count) {
    struct digest key = DIGEST_EMPTY;
    for (int f = 0; f < count; f++) {
        const struct field_info *info = fields[f]->info;
        key = add_field_key(key, info->name, (size_t)info->size, info->dtype);
    }
    struct field_set *set = table_find(&root->field_sets, key);
    if (set) return set;
    set = memory_zeroed(1, sizeof *set + (size_t)count * sizeof(struct field *));
    set->key = key;
    for (; set->count < count; set->count++)
        set->at[set->count] = fields[set->count];
    table_insert(&root->field_sets, key, set);
    return set;
}

static struct root *root_new(tsr_runtime *rt, const char *name, const struct frame *frame,
                             const tsr_field *fields, int count) {
    struct root *root = NEW(struct root);
    struct field *made[TSR_MAX_FIELDS];
    for (int f = 0; f < count; f++)
        made[f] = field_create(rt->data, &(struct field_info){(char *)name, (char *)fields[f].name,
                                                              fields[f].dtype, (int)fields[f].size,
                                                              *frame, NULL});
    root->all = intern_set(root, made, count);
    root->frame = *frame;
    return root;
}

static void root_assign(tsr_runtime *rt, struct root *root, const char *name, uint64_t serial) {
    for (int f = 0; f < root->all->count; f++)
        field_rename(root->all->at[f], name);
    rt->objects->roots_reused += root->storage != serial;
    root->name = root->all->at[0]->info->region_name;
    root->serial = serial;
    root->first_node = node_current(rt->graph);
    root->most_pieces = 1;
    /* In a profile, recorded copies and messages carry the region's name. */
    root->recording_key = rt->recorder
                              ? digest_string(digest_add(DIGEST_EMPTY, root->storage), name).a
                              : root->storage;
}

struct root *root_create(tsr_runtime *rt, const char *name, const struct frame *frame,
                         const tsr_field *fields, int count) {
    struct digest key = digest_add(DIGEST_EMPTY, (uint64_t)frame->dims);
    for (int d = 0; d < frame->dims; d++)
        key = digest_add(key, (uint64_t)frame->box.hi[d]);
    int64_t element_bytes = 0;
    for (int f = 0; f < count; f++) {
        key = add_field_key(key, fields[f].name, fields[f].size, fields[f].dtype);
        element_bytes += (int64_t)fields[f].size;
    }

    uint64_t serial = ++rt->objects->serial;
    struct root *root = root_pool_take(rt, key);
    if (!root) {
        root_pool_make_room(rt, box_volume(&frame->box) * element_bytes / rt->rank_count);
        root = root_new(rt, name, frame, fields, count);
        root->class_key = root->key = key;
        root->storage = serial;
    }
    root_assign(rt, root, name, serial);
    return root;
}

/* The model has been taken over, so its region's serial number is still free for `storage`. */
static struct root *root_like(tsr_runtime *rt, const struct root *model, struct digest class_key) {
    tsr_field fields[TSR_MAX_FIELDS];
    for (int f = 0; f < model->all->count; f++) {
        const struct field_info *info = model->all->at[f]->info;
        fields[f] = (tsr_field){info->name, info->dtype, (size_t)info->size};
    }
    struct root *root = root_new(rt, model->name, &model->frame, fields, model->all->count);
    root->key = model->key;
    root->class_key = class_key;
    root->storage = model->serial;
    return root;
}

/* On several ranks, a root that held all of a replicated array would be many times too large for a
 * sharded one, which may live long. Which of the two a region is shows only when it is cut. */
struct root *root_for_cut(tsr_runtime *rt, struct root *root, struct digest cut) {
    enum { LEAST_BYTES = 64 << 10 };
    if (rt->rank_count == 1 || !digest_equal(root->class_key, root->key)) return root;
    int64_t bytes = 0;
    for (int f = 0; f < root->all->count; f++) {
        if (!field_is_like_new(root->all->at[f])) return root;
        bytes += box_volume(&root->frame.box) * root->all->at[f]->info->size;
    }
    if (bytes < LEAST_BYTES) return root;

    struct digest class_key = digest_join(root->key, cut);
    struct root *other = root_pool_take(rt, class_key);
    if (!other && !root->pooled.bytes) {
        root->class_key = class_key;
        return root;
    }
    if (!other) other = root_like(rt, root, class_key);
    root_assign(rt, other, root->name, root->serial);
    other->logged_name = root->logged_name;
    root_pool_give(rt, root);
    return other;
}

void root_drop_ghost_copies(const struct root *root, const struct sets *sets) {
    for (int f = 0; f < root->all->count; f++)
        ghost_copies_drop(root->all->at[f], sets);
}

void lookups_free(struct lookup **lookups, int count) {
    for (int f = 0; lookups && f < count; f++)
        lookup_free(lookups[f]);
    free((void *)lookups);
}

void root_destroy(struct root *root) {
    lookups_free(root->lookups, root->all->count);
    for (int f = 0; f < root->all->count; f++)
        field_destroy(root->all->at[f]);
    table_clear(&root->field_sets, table_free_value, NULL);
    VEC_FREE(&root->with_halos);
    tiling_release(&root->last_list);
    free(root);
}

static struct field *field_named(const struct root *root, const char *name, size_t length) {
    for (int f = 0; f < root->all->count; f++) {
        const char *known = root->all->at[f]->info->name;
        if (strlen(known) == length && !memcmp(known, name, length)) return root->all->at[f];
    }
    return NULL;
}

static void describe_unknown_field(const struct root *root, const char *name, struct error *error) {
    error_format(error, TSR_ERROR_ARGUMENT, "%s", root->all->at[root->all->count - 1]->info->name);
    for (int f = root->all->count - 2; f >= 0; f--)
        error_prefix(error, "%s, ", root->all->at[f]->info->name);
    error_prefix(error, "region \"%s\" has no field \"%.*s\"; it has ", root->name,
                 (int)min64((int64_t)strcspn(name, ","), TSR_MAX_NAME), name);
}

const struct field_set *root_choose(struct root *root, const char *names, struct error *error) {
    struct field *chosen[TSR_MAX_FIELDS];
    int count = 0;
    for (const char *name = names;; name++) {
        name += strspn(name, " ");
        size_t length = identifier_length(name);
        const char *end = name + length + strspn(name + length, " ");
        struct field *field = !*end || *end == ',' ? field_named(root, name, length) : NULL;
        if (!field) {
            describe_unknown_field(root, name, error);
            return NULL;
        }
        for (int f = 0; f < count; f++) {
            if (chosen[f] != field) continue;
            error_format(error, TSR_ERROR_ARGUMENT, "field \"%s\" of region \"%s\" is named twice",
                         field->info->name, root->name);
            return NULL;
        }
        chosen[count++] = field;
        if (!*(name = end)) return intern_set(root, chosen, count);
    }
}

struct field_label field_label(const tsr_region *region, const struct field *field) {
    struct field_label label;
    if (region->root->all->count == 1)
        snprintf(label.text, sizeof label.text, "region \"%s\"", region->root->name);
    else
        snprintf(label.text, sizeof label.text, "field \"%s\" of region \"%s\"", field->info->name,
                 region->root->name);
    return label;
}
