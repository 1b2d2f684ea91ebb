/* What all handles to one region share: its fields, and the choices of them that handles carry. */
#include "runtime/runtime.h"

#include <stdio.h>

size_t identifier_length(const char *text) {
    return strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
}

static tsr_status check_field(tsr_runtime *rt, tsr_site site, const char *region,
                              const tsr_field *fields, int index) {
    const tsr_field *field = &fields[index];
    tsr_status status = name_check(rt, site, field->name, "field");
    if (status) return status;
    if (!field->name || !*field->name || field->name[identifier_length(field->name)])
        return REFUSE(rt, site,
                      "region \"%s\" has a field named \"%s\": use letters, digits and underscores",
                      region, field->name ? field->name : "");
    for (int earlier = 0; earlier < index; earlier++)
        if (!strcmp(fields[earlier].name, field->name))
            return REFUSE(rt, site, "region \"%s\" has two fields named \"%s\"", region,
                          field->name);

    if (!tsr_dtype_name(field->dtype))
        return REFUSE(rt, site,
                      "region \"%s\" needs a .dtype, such as TSR_F32, for field \"%s\"; %d is none",
                      region, field->name, (int)field->dtype);
    bool sized = field->size >= 1 && field->size <= TSR_MAX_ELEMENT;
    if (field->dtype == TSR_OPAQUE ? sized
                                   : !field->size || field->size == tsr_dtype_size(field->dtype))
        return TSR_OK;
    return REFUSE(
        rt, site,
        "field \"%s\" of region \"%s\" cannot have %zu bytes an element: a number has its "
        "own size, and a TSR_STRUCT 1 to %d",
        field->name, region, field->size, TSR_MAX_ELEMENT);
}

int root_read_fields(tsr_runtime *rt, const tsr_region_desc *desc, const char *name,
                     tsr_field fields[TSR_MAX_FIELDS]) {
    tsr_site site = desc->header.site;
    if (list_check(rt, site, (struct owner){"region", name}, &desc->fields, ".fields",
                   sizeof *fields, TSR_MAX_FIELDS))
        return -1;
    if (desc->dtype && desc->fields.count) {
        refuse(rt, site, TSR_ERROR_ARGUMENT, "region \"%s\" has both .dtype and .fields", name);
        return -1;
    }
    int count = (int)max64((int64_t)desc->fields.count, 1);
    fields[0] = (tsr_field){DEFAULT_FIELD, desc->dtype, 0};
    for (int f = 0; f < count; f++) {
        if (desc->fields.count) list_item(&desc->fields, (size_t)f, &fields[f], sizeof *fields);
        if (check_field(rt, site, name, fields, f)) return -1;
        if (!fields[f].size) fields[f].size = tsr_dtype_size(fields[f].dtype);
    }
    return count;
}

static const struct field_set *intern_set(struct root *root, struct field *const *fields,
                                          int count) {
    struct digest key = DIGEST_EMPTY;
    for (int f = 0; f < count; f++) {
        const struct field_info *info = fields[f]->info;
        key = digest_add(digest_string(key, info->name), (uint64_t)info->size << 8 | info->dtype);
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

struct root *root_create(tsr_runtime *rt, const char *name, const struct frame *frame,
                         const tsr_field *fields, int count) {
    struct root *root = NEW(struct root);
    struct field *made[TSR_MAX_FIELDS];
    for (int f = 0; f < count; f++)
        made[f] = field_create(rt, &(struct field_info){(char *)name, (char *)fields[f].name,
                                                        fields[f].dtype, (int)fields[f].size,
                                                        *frame, NULL});
    root->all = intern_set(root, made, count);
    root->name = root->all->at[0]->info->region_name;
    root->frame = *frame;
    return root;
}

void root_drop_ghost_copies(const struct root *root, const struct sets *sets) {
    for (int f = 0; f < root->all->count; f++)
        ghost_copies_drop(root->all->at[f], sets);
}

void root_destroy(struct root *root) {
    for (int f = 0; f < root->all->count; f++)
        field_destroy(root->all->at[f]);
    table_clear(&root->field_sets, table_free_value, NULL);
    VEC_FREE(&root->with_halos);
    free(root);
}

static struct field *field_named(const struct root *root, const char *name, size_t length) {
    for (int f = 0; f < root->all->count; f++) {
        const char *known = root->all->at[f]->info->name;
        if (strlen(known) == length && !memcmp(known, name, length)) return root->all->at[f];
    }
    return NULL;
}

static void refuse_name(tsr_runtime *rt, const struct root *root, const char *name, tsr_site site) {
    struct error error;
    error_format(&error, TSR_ERROR_ARGUMENT, "%s", root->all->at[root->all->count - 1]->info->name);
    for (int f = root->all->count - 2; f >= 0; f--)
        error_prefix(&error, "%s, ", root->all->at[f]->info->name);
    error_prefix(&error, "region \"%s\" has no field \"%.*s\"; it has ", root->name,
                 (int)min64((int64_t)strcspn(name, ","), TSR_MAX_NAME), name);
    refuse_with(rt, site, &error);
}

const struct field_set *root_choose(tsr_runtime *rt, struct root *root, const char *names,
                                    tsr_site site) {
    struct field *chosen[TSR_MAX_FIELDS];
    int count = 0;
    for (const char *name = names;; name++) {
        name += strspn(name, " ");
        size_t length = identifier_length(name);
        const char *end = name + length + strspn(name + length, " ");
        struct field *field = !*end || *end == ',' ? field_named(root, name, length) : NULL;
        if (!field) {
            refuse_name(rt, root, name, site);
            return NULL;
        }
        for (int f = 0; f < count; f++) {
            if (chosen[f] != field) continue;
            refuse(rt, site, TSR_ERROR_ARGUMENT, "field \"%s\" of region \"%s\" is named twice",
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

tsr_status fields_check_free(const tsr_region *region, const struct field_set *fields,
                             tsr_site site) {
    for (int f = 0; f < fields->count; f++)
        if (fields->at[f]->leased)
            return REFUSE(region->handle.rt, site, "%s is acquired: call tsr_release first",
                          field_label(region, fields->at[f]).text);
    return TSR_OK;
}

tsr_status fields_check_one(const tsr_region *region, const struct field_set *fields,
                            tsr_site site) {
    if (fields->count == 1) return fields_check_free(region, fields, site);
    return REFUSE(region->handle.rt, site,
                  "this call takes one field, and region \"%s\" comes with %d: choose one, as in "
                  "tsr_fields(..., \"%s\")",
                  region->root->name, fields->count, fields->at[0]->info->name);
}
