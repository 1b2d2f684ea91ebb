/* Checks that the layouts which a task's variants state can serve a launch's accesses. */
#include "runtime/launch/launch.h"

const struct access_layout *layout_of(const struct variant *variant, const struct use *use) {
    for (int i = 0; i < variant->layout_count; i++)
        if (variant->layouts[i].access == use->access) return &variant->layouts[i];
    return NULL;
}

static const char *objection(const struct request *request, const struct access_layout *stated) {
    int sizes[TSR_MAX_FIELDS];
    int offsets[TSR_MAX_FIELDS];
    int count = 0;
    for (const struct use *use = request->uses; use < request->uses + request->use_count; use++) {
        if (use->access != stated->access) continue;
        const struct field_info *info = use->field->info;
        const char *why =
            layout_objection(&stated->layout, use->packed ? 1 : info->frame.dims, info->size);
        if (why) return why;
        sizes[count++] = info->size;
    }
    if (stated->interleaved && !layout_interleave(sizes, count, offsets))
        return "its fields' sizes have no common multiple under 1 MiB";
    return NULL;
}

static tsr_status check_access_count(const struct request *request, const struct variant *variant) {
    int last = -1;
    for (int i = 0; i < variant->layout_count; i++)
        last = (int)max64(last, variant->layouts[i].access);
    int given = (int)request->desc.access.count;
    if (last < given) return TSR_OK;
    return request_refuse(request, TSR_ERROR_ARGUMENT,
                          "it takes at least %d access%s, and was given %d: variant \"%s\" has a "
                          "layout for access %d",
                          last + 1, last ? "es" : "", given, variant->info.name, last);
}

/* Of every variant, so that all ranks reach the same verdict. */
tsr_status layouts_check(const struct request *request) {
    const tsr_task *task = request->task;
    for (const struct variant *variant = task->variants;
         variant < task->variants + task->variant_count; variant++) {
        if (check_access_count(request, variant)) return TSR_ERROR_ARGUMENT;
        for (int i = 0; i < variant->layout_count; i++) {
            const char *why = objection(request, &variant->layouts[i]);
            if (why)
                return request_refuse(request, TSR_ERROR_ARGUMENT,
                                      "variant \"%s\" cannot have its layout for access %d: %s",
                                      variant->info.name, variant->layouts[i].access, why);
        }
    }
    return TSR_OK;
}
