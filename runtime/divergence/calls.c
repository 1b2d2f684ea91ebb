/* What is compared of each call, and kept to be shown.
 *
 * A key holds nothing that may rightly differ between ranks: no address, no source line, no
 * priority, and no bytes that may be a struct's padding. Handles are told apart by their structure
 * and by the order in which they were made. */
#include "runtime/context/values.h"
#include "runtime/divergence/private.h"

#include <inttypes.h>

static uint64_t key_from(struct digest digest) {
    return digest_add(digest, digest.b).a;
}

static struct digest add_ranks(struct digest key, const tsr_list *ranks) {
    if (!ranks || !ranks->count) return key;
    return digest_bytes(key, ranks->items, ranks->count * sizeof(int));
}

static int only_rank(const tsr_list *ranks) {
    return ranks && ranks->count == 1 ? *(const int *)ranks->items : -1;
}

uint64_t call_log_key_of(tsr_target target) {
    if (target.region) return target.region->key.a + target.region->root->serial;
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): its handle has been checked
    return target.partition->key.a + target.partition->region->root->serial;
}

static void show_pieces(struct details *details, int t, const tsr_region *region,
                        const tsr_partition *partition) {
    const tsr_coords *grid = &partition->grid;
    bool has_halos = !partition->tiling.box_tree && !partition->tiling.disjoint;
    details->targets[t].region = region->root->logged_name;
    details->targets[t].form = has_halos ? SHOWN_HALOS : SHOWN_PIECES;
    details->extents[t].grid.count = grid->count;
    for (int a = 0; a < grid->count; a++)
        details->extents[t].grid.at[a] = (int)grid->at[a];
}

__attribute__((noinline)) static const struct logged_part *log_part(tsr_region *region) {
    struct logged_part part = {region->root->logged_name, region->box};
    return region->logged = memory_clone(&part, sizeof part);
}

/* The access's handle is usable. */
static inline void show_as(struct details *details, int t, const tsr_access *access) {
    struct shown_target *shown = &details->targets[t];
    tsr_region *region = handle_address(access->target.region);
    shown->privilege = (uint8_t)access->privilege;
    shown->op = (uint8_t)access->op;
    if (!region) {
        const tsr_partition *partition = handle_address(access->target.partition);
        show_pieces(details, t, partition->region, partition);
    } else if (region->kind == REGION_WHOLE) {
        shown->form = SHOWN_WHOLE;
        shown->region = region->root->logged_name;
    } else {
        shown->form = SHOWN_PART;
        shown->part = region->logged ?: log_part(region);
    }
}

static void show(struct details *details, const tsr_access *access) {
    if (details->target_count < MOST_SHOWN) show_as(details, details->target_count, access);
    details->target_count++;
}

static const char *keep(struct call_log *call_log, const char *text) {
    if (!text) return NULL;
    struct logged_name *logged_name = logged_name_new(text, 0);
    logged_name_retire(call_log, logged_name);
    return logged_name->text;
}

static void note_named(struct call_log *call_log, const char *call, const char *name,
                       uint64_t key) {
    uint32_t index;
    struct details *details =
        name ? details_take(call_log, &index) : details_for(call_log, key, &index);
    if (details) {
        details->call = call;
        details->name = keep(call_log, name);
    }
    call_log_append(call_log, key, index);
}

void call_log_call(tsr_runtime *rt, const char *call, const char *name, uint64_t key) {
    if (!rt->call_log) return;
    note_named(rt->call_log, call, name,
               key_from(digest_add(digest_string(DIGEST_EMPTY, call), key)));
}

void call_log_init(tsr_runtime *rt) {
    static const struct {
        const char *name;
        bool (*is_in)(const struct mapper *mapper);
    } callbacks[] = {{"place", mapper_places},
                     {"place_piece", mapper_places_pieces},
                     {"choose_priority", mapper_chooses_priorities},
                     {"choose_variant", mapper_chooses_variants},
                     {"choose_collective", mapper_chooses_collectives}};
    struct error shown = {0};
    for (size_t c = 0; c < COUNT_OF(callbacks); c++)
        if (callbacks[c].is_in(rt->mapper))
            error_append(&shown, "%s%s", *shown.text ? ", " : "", callbacks[c].name);
    uint64_t key = digest_string(DIGEST_EMPTY, shown.text).a;
    if (*shown.text) error_prefix(&shown, "%s with ", mapper_title(rt->mapper));
    call_log_call(rt, "tsr_init", *shown.text ? shown.text : NULL, key);
}

void call_log_new_mesh(tsr_runtime *rt, const tsr_mesh *draft) {
    struct error shown = {0};
    for (int a = 0; a < draft->shape.count; a++)
        error_append(&shown, "%s%s=%" PRId64, a ? ", " : "", draft->names[a], draft->shape.at[a]);
    call_log_call(rt, "tsr_mesh_create", shown.text, draft->key.a);
}

void call_log_new_task(tsr_runtime *rt, const tsr_task *task, uint64_t key) {
    if (!rt->call_log) return;
    uint32_t index;
    struct details *details = details_take(rt->call_log, &index);
    details->call = "tsr_task_create";
    task->family->logged_name = logged_name_new(task->name, 0);
    details->task = task->family->logged_name->text;
    call_log_append(rt->call_log, key, index);
}

void call_log_end_family(tsr_runtime *rt, const struct task_family *family) {
    if (!rt->call_log) return;
    call_log_call(rt, "tsr_task_destroy", family->logged_name->text, family->serial);
    logged_name_retire(rt->call_log, family->logged_name);
}

void call_log_refusal(tsr_runtime *rt, tsr_site site, const struct error *error) {
    if (!rt->call_log || rt->call_log->has_stopped) return;
    rt->site = site;
    note_named(rt->call_log, NULL, error->text, key_from(digest_add(DIGEST_EMPTY, error->status)));
    call_log_compare(rt);
}

/* ---- Calls on one target ---- */

struct use_note {
    uint64_t key;
    uint32_t index;
    struct details *details; /* NULL if it has come before */
};

static struct use_note begin_use(struct call_log *call_log, const char *call, tsr_target target,
                                 const tsr_list *ranks, uint64_t key) {
    if (call != call_log->last_use) call_log->last_use_key = digest_string(DIGEST_EMPTY, call);
    call_log->last_use = call;
    struct digest all = digest_add(call_log->last_use_key, call_log_key_of(target));
    struct use_note note = {.key = key_from(digest_add(add_ranks(all, ranks), key))};
    if (!(note.details = details_for(call_log, note.key, &note.index))) return note;
    note.details->call = call_log->alias ?: call;
    note.details->rank = only_rank(ranks);
    show(note.details, &(tsr_access){.target = target});
    return note;
}

void call_log_use(tsr_runtime *rt, const char *call, tsr_target target, const tsr_list *ranks,
                  uint64_t key) {
    if (!rt->call_log) return;
    struct use_note note = begin_use(rt->call_log, call, target, ranks, key);
    call_log_append(rt->call_log, note.key, note.index);
}

void call_log_new_region(tsr_runtime *rt, tsr_region *region) {
    if (!rt->call_log) return;
    region->root->logged_name = logged_name_new(region->root->name, region->root->frame.dims);
    struct use_note note = begin_use(rt->call_log, "tsr_region_create", TSR_TARGET(region), NULL,
                                     digest_string(DIGEST_EMPTY, region->root->name).a);
    if (note.details) {
        note.details->targets->form = SHOWN_SHAPE;
        memcpy(note.details->extents->shape, region->box.hi, sizeof region->box.hi);
        note.details->name =
            region->fields->count == 1 ? tsr_dtype_name(region_dtype(region)) : NULL;
    }
    call_log_append(rt->call_log, note.key, note.index);
}

void call_log_forget_region(tsr_runtime *rt, const struct root *root) {
    if (rt->call_log) logged_name_retire(rt->call_log, root->logged_name);
}

void call_log_forget_all(tsr_runtime *rt) {
    const struct table *regions = &rt->objects->regions;
    for (size_t i = 0; i < regions->capacity; i++) {
        const tsr_region *region = regions->slots[i].value;
        if (region) call_log_forget_region(rt, region->root);
    }
    const struct table *families = &rt->objects->task_families;
    for (size_t i = 0; rt->call_log && i < families->capacity; i++) {
        const struct task_family *family = families->slots[i].value;
        if (family) logged_name_retire(rt->call_log, family->logged_name);
    }
}

void call_log_partition(tsr_runtime *rt, const char *call, tsr_region *region,
                        const tsr_partition *draft, uint64_t key) {
    if (!rt->call_log) return;
    struct digest all = grid_digest(digest_add(draft->tiling.key, key), &draft->grid);
    if (draft->sets) all = digest_join(all, draft->sets->key);
    if (draft->homes) all = digest_join(all, draft->homes->key);
    struct use_note note = begin_use(rt->call_log, call, TSR_TARGET(region), NULL, all.a);
    if (note.details) show_pieces(note.details, 0, region, draft);
    call_log_append(rt->call_log, note.key, note.index);
}

/* ---- The program's values ---- */

static void show_values(struct details *details, tsr_dtype dtype, tsr_value value, uint64_t key) {
    details->value_kind = VALUE_DIGEST;
    details->value.digest = key;
    if (!dtype_is_number(dtype) || dtype_is_complex(dtype) || value.size != tsr_dtype_size(dtype))
        return;
    struct element one = element_from_bytes(value.data, value.size);
    if (dtype == TSR_U64 && dtype_read_integer(dtype, one.bytes) < 0) return;
    details->value_kind = dtype_is_real(dtype) ? VALUE_REAL : VALUE_INTEGER;
    if (dtype_is_real(dtype))
        dtype_table[dtype].to_doubles(&details->value.real, one.bytes, 1);
    else
        details->value.integer = dtype_read_integer(dtype, one.bytes);
}

uint64_t call_log_write(tsr_runtime *rt, const char *call, tsr_region *region,
                        const tsr_write_desc *desc) {
    if (!rt->call_log) return 0;
    tsr_dtype dtype = region_dtype(region);
    tsr_value value = dtype == TSR_OPAQUE ? desc->value : tsr_unpadded(desc->value);
    bool is_compared = !desc->ranks.count && value_is_comparable(&value);
    uint64_t key = is_compared ? value_hash(&value) : 0;
    struct use_note note = begin_use(rt->call_log, call, TSR_TARGET(region), &desc->ranks, key);
    if (note.details && is_compared) show_values(note.details, dtype, desc->value, key);
    call_log_append(rt->call_log, note.key, note.index);
    return note.key;
}

bool call_log_repeat(struct call_log *call_log, uint64_t key) {
    uint32_t index;
    if (!details_find(call_log, key, &index)) return false;
    call_log_append(call_log, key, index);
    return true;
}

/* ---- Launches ---- */

static const tsr_access *access_at(const tsr_launch_desc *desc, size_t a) {
    return (const tsr_access *)((const char *)desc->access.items + a * desc->access.item_size);
}

static void show_launch(struct details *details, const tsr_launch_desc *desc, const char *call) {
    details->call = call;
    details->task = ((const tsr_task *)handle_address(desc->task))->family->logged_name->text;
    details->points = desc->grid.count ? grid_size(&desc->grid) : 0;
    details->tag = desc->tag;
    details->rank = only_rank(&desc->ranks);
    int count = details->target_count = (int)desc->access.count;
    for (int a = 0; a < count && a < MOST_SHOWN; a++)
        show_as(details, a, access_at(desc, (size_t)a));
}

/* A search for an earlier call misses the cache. So while single tasks do not repeat, as in a
 * factorisation, only those of one epoch in every few are looked for. */
static struct details *details_for_single(struct call_log *call_log, uint64_t key,
                                          uint32_t *index) {
    enum { EPOCHS_A_SEARCH = 8 };
    if (call_log->new_singles++ / EPOCH % EPOCHS_A_SEARCH) return details_take(call_log, index);
    struct details *details = details_for(call_log, key, index);
    if (!details) call_log->new_singles = 0;
    return details;
}

void call_log_launch(struct call_log *call_log, const tsr_launch_desc *desc, bool is_index,
                     uint64_t key) {
    if (call_log->is_in_step) return;
    uint32_t index;
    struct details *details = (is_index ? details_for : details_for_single)(call_log, key, &index);
    if (details)
        show_launch(details, desc, call_log->alias ?: is_index ? "tsr_index_launch" : "tsr_launch");
    call_log_append_with(call_log, key, index, desc->args.size ? value_hash(&desc->args) : 0);
}

void call_log_alias(tsr_runtime *rt, const char *call) {
    if (rt->call_log) rt->call_log->alias = call;
}

void call_log_begin_step(tsr_runtime *rt, uint64_t step, tsr_region *const *regions, size_t count,
                         const tsr_value *args) {
    struct call_log *call_log = rt->call_log;
    if (!call_log) return;
    struct digest all = {step, 0};
    for (size_t r = 0; r < count; r++)
        all = digest_add(all, regions[r]->root->serial);
    uint64_t key = key_from(all);
    uint32_t index;
    struct details *details = details_for(call_log, key, &index);
    if (details) details->call = "tsr_step_run";
    for (size_t r = 0; details && r < count; r++)
        show(details, &(tsr_access){.target = TSR_TARGET(regions[r])});
    call_log_append_with(call_log, key, index, args->size ? value_hash(args) : 0);
    call_log->is_in_step = true;
}

void call_log_end_step(tsr_runtime *rt) {
    if (rt->call_log) rt->call_log->is_in_step = false;
}
