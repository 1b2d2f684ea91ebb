/* Launches on tensors. A trace or a tape records one as a call of Graph IR. */
#include "compiler/tensor/array.h"

/* ---- Parts ---- */

static tsr_status check_halo(const tsr_array_access *access, const tsr_array_form *form,
                             struct error *error) {
    const tsr_coords *halo = &access->halo;
    if (halo->count && halo->count != form->dims)
        return error_set(error, TSR_ERROR_ARGUMENT, "the halo has %d width%s for %d dimension%s",
                         halo->count, plural(halo->count), form->dims, plural(form->dims));
    for (int d = 0; d < halo->count; d++) {
        int64_t width;
        if (halo->at[d] < 0 ||
            __builtin_mul_overflow(halo->at[d], form_folded_size(form, d), &width))
            return error_set(error, TSR_ERROR_ARGUMENT, "the halo %s is out of range",
                             coords_text(halo).text);
        if (halo->at[d] && access->periodic && form->folded >> d & 1)
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "of more than four dimensions, dimension %d can have a periodic halo "
                             "only if it is split",
                             d);
    }
    return TSR_OK;
}

static tsr_status read_parts(const tsr_array_access *access, const struct sharding *sharding,
                             const tsr_array_form *form, unsigned *axes, struct error *error) {
    if (!sharding->mesh)
        return error_set(error, TSR_ERROR_ARGUMENT, "it has no mesh, so shard it first");
    *axes = *access->parts ? 0 : ~0U;
    for (const char *text = access->parts; *text; text += *text == ',') {
        int axis = spec_read_axis(sharding->mesh, &text, error);
        if (axis < 0) return error->status;
        *axes |= 1U << axis;
    }
    const struct layout *layout = &sharding->layout;
    for (int c = 1; c < layout->cut_count; c++) {
        int outer = layout->cuts[c - 1].axis, inner = layout->cuts[c].axis;
        if (layout->cuts[c].dim == layout->cuts[c - 1].dim && *axes >> inner & ~*axes >> outer & 1)
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "\"%s\" splits the blocks of \"%s\", so name both",
                             tsr_mesh_axis(sharding->mesh, inner).name,
                             tsr_mesh_axis(sharding->mesh, outer).name);
    }
    return check_halo(access, form, error);
}

/* Checks an access's parts, and returns the bit set of their mesh axes. */
static unsigned axes_of(struct expr_builder *b, const tsr_array_access *access,
                        const struct sharding *sharding, const tsr_array_form *form) {
    unsigned axes = 0;
    struct error error;
    if (!read_parts(access, sharding, form, &axes, &error)) return axes;
    tsr_coords shape = form_shape(form);
    EXPR_FAIL(VALUE, "cannot take parts of a tensor of shape %s: %s", coords_text(&shape).text,
              error.text);
}

static unsigned tensor_axes(struct expr_builder *b, const tsr_array_access *access,
                            struct sharding *sharding) {
    tsr_array_form form;
    array_layout(b, access->array, true, sharding);
    form_init(&form, &access->array->info.shape, sharding, ~0U, b->error);
    return axes_of(b, access, sharding, &form);
}

struct part_query {
    const tsr_array_access *access;
    tsr_coords *shape;
};

static void find_part_shape(struct expr_builder *b, void *argument) {
    const tsr_array_access *access = ((struct part_query *)argument)->access;
    tsr_coords *shape = ((struct part_query *)argument)->shape;
    *shape = access->array->info.shape;
    if (!access->parts) return;
    CALL->is_local = false;
    struct sharding sharding;
    unsigned axes = tensor_axes(b, access, &sharding);
    for (int c = 0; c < sharding.layout.cut_count; c++) {
        int dim = sharding.layout.cuts[c].dim, axis = sharding.layout.cuts[c].axis;
        if (!(axes >> axis & 1)) continue;
        int64_t granule = sharding.layout.granules[dim] ?: 1;
        int64_t round = granule * tsr_mesh_axis(sharding.mesh, axis).size;
        shape->at[dim] = min64(shape->at[dim], (shape->at[dim] + round - 1) / round * granule);
    }
}

tsr_status(tsr_array_part_shape)(const tsr_array_access *access, tsr_coords *shape, tsr_site site) {
    if (!access || !access->array || !shape) return TSR_ERROR_ARGUMENT;
    return array_run(access->array->context->rt, site, find_part_shape,
                     &(struct part_query){access, shape});
}

/* ---- Launching on buffers ---- */

static bool is_write(const tsr_array_access *access) {
    return access->privilege != TSR_PRIVILEGE_READ;
}

/* The runtime takes a launch's mesh from a shard, so the first tensor goes as one that is whole. */
static tsr_target whole_shard(struct expr_builder *b, const tsr_array_launch_desc *desc,
                              struct buffer *const *buffers) {
    tsr_mesh *mesh = desc->mesh;
    for (size_t a = 0; !mesh && a < desc->access.count; a++)
        mesh = buffers[a]->sharding.mesh;
    if (!mesh || !desc->access.count)
        EXPR_FAIL(VALUE, "a launch along \"%.200s\" needs a tensor and a mesh", desc->axes);
    return TSR_TARGET(buffer_shard(buffers[0], mesh, 0, b->site));
}

/* It does not look at the accesses' tensors. */
static void launch_on(struct expr_builder *b, const tsr_array_launch_desc *desc,
                      struct buffer *const *buffers) {
    const tsr_array_access *items = desc->access.items;
    size_t count = desc->access.count;
    tsr_access accesses[TSR_MAX_ACCESSES];
    bool has_parts = false;
    for (size_t a = 0; a < count; a++) {
        struct buffer *buffer = buffers[a];
        accesses[a] =
            (tsr_access){TSR_TARGET(buffer->region), items[a].privilege, .op = items[a].op};
        if (!items[a].parts) continue;
        has_parts = true;
        unsigned axes = axes_of(b, &items[a], &buffer->sharding, &buffer->form);
        accesses[a].target =
            TSR_TARGET(buffer_parts(buffer, axes, &items[a].halo, items[a].periodic, b->site));
    }
    if (desc->axes && !has_parts) accesses[0].target = whole_shard(b, desc, buffers);
    bool is_index = has_parts || desc->axes;
    tsr_launch_desc launch = {HEADER(launch, b->site), .task = desc->task, .args = desc->args,
                              .access = TSR_ARRAY(accesses, count), .axes = desc->axes};
    tsr_status status = (is_index ? tsr_index_launch : tsr_launch)(CALL->context->rt, &launch);
    for (size_t a = 0; !status && is_index && a < count; a++)
        if (items[a].privilege == TSR_PRIVILEGE_REDUCE && !items[a].parts &&
            buffers[a]->sharding.layout.axes)
            status = tsr_collect(buffer_parts(buffers[a], ~0U, NULL, false, b->site),
                                 TSR_REDUCE_SCATTER, NULL, b->site);
    array_check_runtime(b);
}

/* ---- Recorded launches ----
 *
 * The call's inputs are the launch's tensors, each once. Its results are those that are written. */

struct recorded_launch {
    atomic_int references;
    tsr_array_launch_desc desc;   /* it owns its strings, its arguments and its accesses */
    int inputs[TSR_MAX_ACCESSES]; /* of each access */
    bool is_written[TSR_MAX_ACCESSES], is_read[TSR_MAX_ACCESSES]; /* by input */
};

static void retain_launch(void *launch) {
    atomic_fetch_add(&((struct recorded_launch *)launch)->references, 1);
}

static void release_launch(void *user) {
    struct recorded_launch *launch = user;
    if (atomic_fetch_sub(&launch->references, 1) > 1) return;
    const tsr_array_launch_desc *desc = &launch->desc;
    if (desc->on_forget) desc->on_forget(desc->user);
    for (size_t a = 0; a < desc->access.count; a++)
        free((void *)((const tsr_array_access *)desc->access.items)[a].parts);
    free((void *)desc->access.items);
    free((void *)desc->args.data);
    free((void *)desc->axes);
    free(launch);
}

static void replay_launch(struct expr_builder *b, void *argument) {
    const struct nested_run *run = argument;
    const struct recorded_launch *launch = run->call->call->user;
    struct buffer *own[TSR_MAX_ACCESSES], *buffers[TSR_MAX_ACCESSES];
    for (int i = 0; i < run->call->input_count; i++) {
        const struct buffer *given = own[i] = run->inputs[i];
        if (!launch->is_written[i]) continue;
        tsr_coords shape = form_shape(&given->form);
        own[i] = leaf_create(b, given->dtype, &shape, &given->sharding, NULL)->buffer;
        if (launch->is_read[i]) buffer_copy(own[i], given, b->site);
    }
    for (size_t a = 0; a < launch->desc.access.count; a++)
        buffers[a] = own[launch->inputs[a]];
    launch_on(b, &launch->desc, buffers);
    for (int i = 0, r = 0; i < run->call->input_count; i++)
        if (launch->is_written[i]) run->results[r++] = buffer_retain(own[i]);
}

static tsr_status run_launch(tsr_runtime *rt, const struct expr *call, struct buffer *const *inputs,
                             struct buffer **results) {
    return array_run_nested(rt, call->site, replay_launch,
                            &(struct nested_run){call, inputs, results});
}

static void refuse_gradient(struct expr_builder *b, expr call, const expr *cotangents,
                            expr *gradients) {
    (void)call;
    (void)cotangents;
    (void)gradients;
    EXPR_FAIL(TYPE, "a kernel or a task has no gradient of its own. Launch it in a function that "
                    "is given one by with_gradient, or pass it stop_gradient of its inputs");
}

static struct recorded_launch *copy_launch(const tsr_array_launch_desc *desc) {
    struct recorded_launch *launch = NEW(struct recorded_launch);
    tsr_array_access *items = memory_clone(desc->access.items, desc->access.count * sizeof *items);
    for (size_t a = 0; a < desc->access.count; a++)
        if (items[a].parts) items[a].parts = memory_string(items[a].parts);
    launch->desc = *desc;
    launch->desc.access.items = items;
    launch->desc.args.data =
        desc->args.size ? memory_clone(desc->args.data, desc->args.size) : NULL;
    launch->desc.axes = desc->axes ? memory_string(desc->axes) : NULL;
    if (desc->on_record) desc->on_record(desc->user);
    return launch;
}

/* The task was chosen for the layouts that are known now, and for the folds that follow from them.
 */
static expr laid_out(struct expr_builder *b, tsr_array *array, const tsr_array_launch_desc *desc) {
    const tsr_array_access *items = desc->access.items;
    struct sharding sharding;
    bool matters = array->info.shape.count > TSR_MAX_DIMS || desc->axes;
    for (size_t a = 0; a < desc->access.count; a++) {
        if (items[a].array != array || !items[a].parts) continue;
        tensor_axes(b, &items[a], &sharding);
        matters = true;
    }
    if (matters) array_layout(b, array, true, &sharding);
    expr x = array_value(b, array);
    return matters ? expr_shard(b, x, &sharding) : expr_keep(b, x);
}

static void record(struct expr_builder *b, const tsr_array_launch_desc *desc) {
    static const struct call_kind kind = {.name = "launch",
                                          .run = run_launch,
                                          .gradient = refuse_gradient,
                                          .retain = retain_launch,
                                          .release = release_launch};
    const tsr_array_access *items = desc->access.items;
    struct recorded_launch *launch = copy_launch(desc);
    struct call_result types[TSR_MAX_ACCESSES];
    struct call call = {&kind, .results = types, .options = {CALL->context->launches_recorded++},
                        .user = launch};
    expr_keep_user(b, &call);
    tsr_array *arrays[TSR_MAX_ACCESSES], *written[TSR_MAX_ACCESSES];
    int count = 0;
    for (size_t a = 0; a < desc->access.count; a++) {
        int i = 0;
        while (i < count && arrays[i] != items[a].array)
            i++;
        if (i == count) arrays[count++] = items[a].array;
        launch->inputs[a] = i;
        launch->is_written[i] |= is_write(&items[a]);
        launch->is_read[i] |= items[a].privilege != TSR_PRIVILEGE_WRITE;
    }
    expr inputs[TSR_MAX_ACCESSES], results[TSR_MAX_ACCESSES];
    const struct sharding *layouts[TSR_MAX_ACCESSES];
    int result_count = 0;
    for (int i = 0; i < count; i++) {
        inputs[i] = laid_out(b, arrays[i], desc);
        if (!launch->is_written[i]) continue;
        array_check_writable(b, arrays[i]);
        layouts[result_count] = inputs[i]->sharding;
        written[result_count] = arrays[i];
        types[result_count++] = (struct call_result){inputs[i]->dtype, inputs[i]->shape};
    }
    call.result_count = result_count;
    expr_call(b, &call, inputs, count, NULL, results);
    for (int r = 0; r < result_count; r++)
        array_assign(b, written[r],
                     layouts[r] ? expr_shard(b, results[r], layouts[r]) : results[r]);
}

/* ---- The call ---- */

/* A view is written through a copy, so of two that overlap, one's writes would be lost. The runtime
 * checks a base that is given twice. */
static void check_overlaps(struct expr_builder *b, const tsr_array_access *items, int last) {
    const tsr_array *array = items[last].array;
    for (int a = 0; a < last && is_write(&items[last]); a++)
        if (is_write(&items[a]) && (array->base || items[a].array->base) &&
            views_overlap(items[a].array, array))
            EXPR_FAIL(VALUE, "the launch writes its tensors %d and %d, which share elements", a,
                      last);
}

static void launch(struct expr_builder *b, void *argument) {
    const tsr_array_launch_desc *desc = argument;
    const tsr_array_access *items = ITEMS(tsr_array_access, desc->access);
    int count = (int)desc->access.count;
    if (count > TSR_MAX_ACCESSES)
        EXPR_FAIL(VALUE, "a launch takes up to %d tensors", TSR_MAX_ACCESSES);
    CALL->is_local = false;
    struct storage storages[TSR_MAX_ACCESSES];
    bool writes = false, has_tracked = false;
    for (int a = 0; a < count; a++) {
        array_check(b, items[a].array);
        check_overlaps(b, items, a);
        storages[a] = (struct storage){items[a].array, .writes = is_write(&items[a])};
        writes |= storages[a].writes;
        const struct expr *x = (items[a].array->base ?: items[a].array)->value;
        has_tracked |= x && is_tracked(x);
    }
    if (CALL->trace && !writes)
        EXPR_FAIL(TYPE, "a launch in a traced function must write a tensor, or it would never run");
    if (CALL->trace || (has_tracked && writes)) {
        record(b, desc);
        return;
    }
    storage_open(b, storages, count);
    struct buffer *buffers[TSR_MAX_ACCESSES];
    for (int a = 0; a < count; a++)
        buffers[a] = storages[a].buffer;
    launch_on(b, desc, buffers);
    storage_close(b, storages, count);
}

tsr_status(tsr_array_launch)(tsr_runtime *rt, const tsr_array_launch_desc *given) {
    tsr_array_launch_desc desc;
    return array_read_desc(rt, &desc, sizeof desc, given)
               ?: array_run(rt, desc.header.site, launch, &desc);
}
