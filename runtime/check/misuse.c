/* The mistakes that TSR_AT finds under -DTSR_CHECK, with or without the setting, in words. */
#include "runtime/check/private.h"

#include <inttypes.h>
#include <stdio.h>

struct field_label operand_label(const struct operand *operand) {
    const struct field_info *info = operand->info;
    struct field_label label;
    if (!strcmp(info->name, DEFAULT_FIELD))
        snprintf(label.text, sizeof label.text, "region \"%s\"", info->region_name);
    else
        snprintf(label.text, sizeof label.text, "field \"%s\" of region \"%s\"", info->name,
                 info->region_name);
    return label;
}

struct short_text element_text(const int64_t at[TSR_MAX_DIMS], int dims) {
    tsr_coords point = {.count = dims};
    memcpy(point.at, at, TSR_MAX_DIMS * sizeof *at);
    return coords_text(&point);
}

struct short_text bounds_text(const tsr_view *view) {
    struct short_text bounds = {""};
    char *end = bounds.text;
    for (int d = 0; d < view->dims && d < TSR_MAX_DIMS; d++)
        end += sprintf(end, "%s%" PRId64 ":%" PRId64, d ? ", " : "", view->lo[d], view->hi[d]);
    return bounds;
}

static void describe(const char *label, const tsr_view *view, const tsr_misuse_ *misuse,
                     struct error *error) {
    static const char *const kinds[] = {[TSR_OTHER_KIND_] = "a type",
                                        [TSR_FLOATING_] = "a floating type",
                                        [TSR_INTEGER_] = "an integer type",
                                        [TSR_COMPLEX_] = "a complex type"};
    int dims = (int)max64(view->dims, misuse->count);
    if (misuse->mistake == TSR_WRONG_TYPE_)
        error_format(
            error, TSR_ERROR_TASK, "takes %s for %s of %d byte%s, but its elements are %s, of %d",
            label, kinds[(unsigned)misuse->kind % COUNT_OF(kinds)], misuse->size,
            plural(misuse->size), tsr_dtype_name(view->dtype) ?: "none", view->element_size);
    else if (misuse->mistake == TSR_WRONG_ORDER_)
        error_format(error, TSR_ERROR_TASK,
                     "is used on a tiled view of %s, which needs TSR_ELEMENT", label);
    else
        error_format(error, TSR_ERROR_TASK, "asks for element %s of %s, outside the piece [%s]",
                     element_text(misuse->at, dims).text, label, bounds_text(view).text);
    error_prefix(error, "%s at %.*s:%d ", misuse->count ? "TSR_AT" : "TSR_ELEMENT",
                 (int)sizeof misuse->file, misuse->file, misuse->line);
}

void misuse_fail(tsr_call *call, const struct operand *operand, const tsr_view *view,
                 const tsr_misuse_ *misuse) {
    struct error error;
    describe(operand ? operand_label(operand).text : "a view", view, misuse, &error);
    tsr_call_fail(call, "%s", error.text);
}

static const struct operand *operand_with(const tsr_call *call, const tsr_view *view) {
    for (int o = 0; o < call_operand_count(call); o++) {
        tsr_view own = call_operand_view(call, o);
        if (own.data == view->data && own.dtype == view->dtype &&
            !memcmp(own.lo, view->lo, sizeof own.lo) && !memcmp(own.hi, view->hi, sizeof own.hi))
            return &call_node(call)->operands[o];
    }
    return NULL;
}

void *tsr_view_misused_(const tsr_view *view, const tsr_misuse_ *misuse) {
    static _Alignas(CACHE_LINE) char nowhere[TSR_MAX_ELEMENT];
    if (view->misuse_) {
        size_t rest = offsetof(tsr_misuse_, count);
        if (__sync_bool_compare_and_swap(&view->misuse_->mistake, 0, misuse->mistake))
            memcpy((char *)view->misuse_ + rest, (const char *)misuse + rest,
                   sizeof *misuse - rest);
    } else if (current_call) {
        misuse_fail(current_call, operand_with(current_call, view), view, misuse);
    } else {
        struct error error;
        describe("a view", view, misuse, &error);
        fprintf(stderr, "tessera: %s\n", error.text);
        abort();
    }
    return view->data ? view->data : nowhere;
}
