/* How a public call on tensors begins and ends, and the context that such calls share. */
#include "compiler/tensor/array.h"

#include "compiler/schedule/program.h"

#include <stdio.h>

enum { PLAN_CACHE_LIMIT = 32, SHORTCUT_CACHE_LIMIT = 512 };

_Thread_local struct thread_state array_thread;

/* ---- Contexts ---- */

static void check_at_end(struct context *context);

static void context_destroy(void *state) {
    struct context *context = state;
    check_at_end(context);
    failures_forget(context);
    pending_clear(&context->pending);
    cache_clear(&context->plans);
    cache_clear(&context->shortcuts);
    table_clear(&context->operations, table_free_value, NULL);
    if (context->compiler) compiler_destroy(context->compiler);
    free(context);
}

static struct context *context_of(tsr_runtime *rt) {
    void **state = tsr_library_state(rt, context_destroy);
    if (*state) return *state;
    struct context *context = *state = NEW(struct context);
    context->rt = rt;
    struct settings settings = {0};
    settings_read(&settings, &(struct error){0}); /* tsr_init has reported any error */
    context->has_peers = tsr_rank_count(rt) > 1;
    context->is_reproducible = settings.reproducible;
    context->delivers = context->has_peers || settings.reproducible;
    context->plans = (struct cache){.limit = PLAN_CACHE_LIMIT, .drop = plan_release};
    context->shortcuts = (struct cache){.limit = SHORTCUT_CACHE_LIMIT, .drop = shortcut_free};
    return context;
}

struct context *context_for_shortcuts(tsr_runtime *rt) {
    return array_thread.trace || tsr_error(rt) ? NULL : context_of(rt);
}

struct compiler *array_compiler(struct expr_builder *b) {
    struct context *context = CALL->context;
    if (!context->compiler) context->compiler = compiler_create(context->rt, b->site);
    array_check_runtime(b);
    return context->compiler;
}

void tsr_array_catch(tsr_runtime *rt, tsr_array_error *error) {
    if (rt) context_of(rt)->catcher = error;
}

int tsr_array_overlap(int chunks) {
    int earlier = array_thread.chunks;
    array_thread.chunks = chunks > 0 ? chunks : 0;
    return earlier;
}

/* ---- Checks and memory ---- */

tsr_status array_read_desc(tsr_runtime *rt, void *desc, size_t size, const void *given) {
    if (tile_read_desc(desc, size, given)) return tsr_error(rt);
    return array_refuse(rt, ((const tsr_header *)desc)->site,
                        "the descriptor is NULL, or is of a later release");
}

void array_check_runtime(struct expr_builder *b) {
    if (tsr_error(CALL->context->rt)) EXPR_FAIL(VALUE, "the runtime refused a call");
}

void array_fail_again(struct expr_builder *b, enum mistake mistake) {
    b->mistake = mistake;
    longjmp(b->exit, 1);
}

bool array_try_apart(struct expr_builder *b, array_body *body, void *argument) {
    struct expr_builder apart;
    apart.site = b->site;
    apart.chunks = b->chunks;
    apart.read = b->read;
    apart.user = b->user;
    apart.error = b->error;
    if (expr_build(&apart, body, argument)) return true;
    b->site = apart.site;
    b->mistake = apart.mistake;
    return false;
}

void array_build_apart(struct expr_builder *b, array_body *body, void *argument) {
    if (!array_try_apart(b, body, argument)) array_fail_again(b, b->mistake);
}

void array_fail_traced(struct expr_builder *b, const char *what) {
    CALL->needs_traced_value = true;
    EXPR_FAIL(TYPE,
              "%s while a function is being traced, when tensors have no values yet. To choose by "
              "a value, use `where`, `cond` or `while_loop`. To look at it, return it",
              what);
}

const void *array_items(struct expr_builder *b, const tsr_list *list, size_t item_size) {
    if (!list_holds(list, item_size, INT32_MAX))
        EXPR_FAIL(VALUE, "a list is NULL, or has items of another type");
    return list->items;
}

void *array_allocate(struct expr_builder *b, size_t size) {
    struct array_call *call = CALL;
    size = round_up(size, 16);
    if (size <= sizeof call->room - call->room_used) {
        call->room_used += size;
        return call->room + call->room_used - size;
    }
    void *memory = memory_resize(NULL, size, 1);
    VEC_PUSH(&call->allocations, memory);
    return memory;
}

/* ---- Calls ---- */

static tsr_status report(struct array_call *call, tsr_array_error *catcher) {
    tsr_runtime *rt = call->context->rt;
    if (tsr_error(rt) || !catcher)
        return tsr_error(rt)
                   ?: (tsr_refuse)(rt, call->error.status, call->error.text, call->builder.site);
    error_locate(&call->error, call->builder.site);
    catcher->kind = call->needs_traced_value ? TSR_ARRAY_ERROR_TRACED
                                             : (tsr_array_error_kind)call->builder.mistake;
    snprintf(catcher->message, sizeof catcher->message, "%.1000s", call->error.text);
    return TSR_ERROR_ARGUMENT;
}

static void free_temporaries(struct array_call *call, tsr_site site) {
    VEC_EACH(buffer, &call->attached)
        share_detach(*buffer, site);
    VEC_EACH(memory, &call->allocations)
        free(*memory);
    VEC_FREE(&call->attached);
    VEC_FREE(&call->allocations);
    expr_tape_close(&call->own_tape);
}

/* Leaves in the list only the handles that the caller is to get. */
static void release_unused(struct array_call *call) {
    for (tsr_array **link = &call->made, *array; (array = *link);) {
        if (array->destination) {
            link = &array->next_made;
        } else {
            *link = array->next_made;
            tsr_array_release(array);
        }
    }
}

static bool build(struct array_call *call, tsr_site site, array_body *body, void *argument) {
    call->room_used = 0;
    bool is_done = expr_build(&call->builder, body, argument);
    release_unused(call);
    if (!call->attached.at && !call->allocations.at && !call->own_tape.nodes.at) return is_done;
    free_temporaries(call, site);
    return is_done && !tsr_error(call->context->rt);
}

static void flush(struct expr_builder *b, void *unused) {
    (void)unused;
    pending_flush(b);
}

/* A flush at the end has a builder of its own, so that the body's references keep nothing alive. */
static tsr_status run(struct context *context, const struct thread_state *state,
                      tsr_array_error *catcher, tsr_site site, array_body *body, void *argument) {
    struct array_call call;
    call.builder.site = site;
    call.builder.chunks = state->chunks;
    call.builder.read = array_read_dense;
    call.builder.user = &call;
    call.builder.error = &call.error;
    memset(&call.context, 0,
           offsetof(struct array_call, room) - offsetof(struct array_call, context));
    call.context = context;
    call.trace = state->trace;
    call.tape = state->tape;
    call.is_local = context->delivers && !call.trace;
    bool is_done =
        build(&call, site, body, argument) && (!call.must_flush || build(&call, site, flush, NULL));
    for (tsr_array *array = call.made, *next; array; array = next) {
        next = array->next_made;
        if (!is_done) {
            tsr_array_release(array);
            continue;
        }
        *array->destination = array;
        if (call.trace) trace_note_result(call.trace, array);
    }
    return is_done ? TSR_OK : report(&call, catcher);
}

tsr_status array_run(tsr_runtime *rt, tsr_site site, array_body *body, void *argument) {
    tsr_status status = tsr_error(rt);
    if (status) return status;
    struct context *context = context_of(rt);
    return run(context, &array_thread, context->catcher, site, body, argument);
}

tsr_status array_run_nested(tsr_runtime *rt, tsr_site site, array_body *body, void *argument) {
    return tsr_error(rt)
               ?: run(context_of(rt), &(struct thread_state){0}, NULL, site, body, argument);
}

tsr_status array_flush(tsr_runtime *rt, tsr_site site) {
    return array_run(rt, site, flush, NULL);
}

static void flush_and_report(struct expr_builder *b, void *unused) {
    (void)unused;
    pending_flush(b);
    failures_report(b);
}

tsr_status(tsr_array_flush)(tsr_runtime *rt, tsr_site site) {
    return array_run(rt, site, flush_and_report, NULL);
}

static void check_and_report(struct expr_builder *b, void *unused) {
    (void)unused;
    failures_report(b);
    pending_check(b);
}

/* One of several ranks may be ending alone, so it must launch nothing. */
static void check_at_end(struct context *context) {
    context->catcher = NULL;
    if (!context->has_peers && !tsr_error(context->rt))
        run(context, &(struct thread_state){0}, NULL, (tsr_site){0}, check_and_report, NULL);
}
