/* Tensors.
 *
 * A tensor is a mutable handle on an expression of Graph IR. An operation builds a new expression,
 * and an assignment points the handle at one. A *view* holds no expression. It holds its *base*,
 * and the steps that lead from the base's elements to its own, so it follows the base and writes
 * through to it. After `v = u[1:]; v *= 2`, u's expression is `update u0, (multiply (view u0), 2)`.
 *
 * Small expressions are folded as they are built. The others are *pending* (pending.c) until a
 * *flush* runs them as one *plan* (plan.c), and gives each that is still in use its value. A trace
 * (trace.c) collects expressions into a function instead. A call on small tensors that keeps coming
 * builds nothing, and takes a *shortcut* (shortcut.c).
 *
 * On several ranks, each must launch the same work, although one rank may keep a tensor that the
 * others have dropped, or compute with small values alone. Two rules ensure that:
 *   - A call whose operands are all small and replicated is *local*. It reads them and folds, and
 *     changes nothing that a later launch depends on.
 *   - Whatever follows from a reference count is first agreed with tsr_all_true.
 *
 * Each public call runs in a builder (call.c), so the functions here leave by longjmp on a mistake
 * or a refusal. What they make or allocate lasts until the call ends. */
#pragma once

#include "compiler/graph/passes.h"

#include <tsr_tensor.h>

/* ---- Handles ---- */

struct view_step {
    bool is_reshape;
    tsr_coords shape;     /* after the step */
    struct index_map map; /* it indexes the shape before the step */
    /* A scalar that is the map's one LOOP_DATA index, or NULL. A view holds a reference to it. */
    tsr_array *index;
    tsr_site site; /* where that was given */
};

enum complex_part { PART_BOTH, PART_REAL, PART_IMAGINARY };

/* The program may write shared memory between any two calls. So each call copies from it or to it,
 * or attaches it to a temporary buffer. */
struct shared_memory {
    tsr_strided memory;
    tsr_lease *lease; /* on the tensor's own buffer, if it was exported */
    atomic_long exports;
    bool is_imported;
    void (*on_release)(void *user);
    void *user;
};

struct tsr_array {
    tsr_array_info info;
    atomic_long references;
    struct context *context;
    bool is_read_only;
    tsr_array *next_made, **destination; /* during the call that makes it */

    /* Once a shortcut has asked: a digest of its type, shape and strides, and where it starts in
     * its base, in bytes. */
    bool has_form;
    struct digest form;
    int64_t offset;

    /* Of a base. */
    expr value;                   /* NULL if its memory is imported */
    struct sharding *stated;      /* the layout that assignments keep, or NULL */
    struct shared_memory *shared; /* or NULL */
    bool is_exclusive;            /* on no rank does anything else use its buffer */
    uint64_t trace;               /* the serial number of the trace that made it, or 0 */
    int input;                    /* one more than its number among that trace's inputs, or 0 */
    int small_uses;               /* in a row; see residence.c */
    int copied_input;             /* the same of an input that it began as a copy of */
    uint64_t visit;

    /* Of a view. */
    tsr_array *base;
    enum complex_part part;
    bool has_index; /* in any step */
    int step_count;
    struct view_step steps[];
};

/* ---- What the tensors of one runtime share ---- */

struct pending {
    VEC(struct pending_entry {
        expr x;
        uint32_t signature; /* it is the same in each iteration of a loop */
    })
    entries;
    uint64_t recent;   /* 16 bits for each of the last four operations, which make a signature */
    int64_t added;     /* entries, ever */
    int64_t bytes;     /* of the buffers that were made since the first entry */
    bool is_due;       /* the next operation is to flush first */
    uint32_t ends[16]; /* signatures after which a loop's iteration ends */
};

struct context {
    tsr_runtime *rt;
    bool has_peers, is_reproducible;
    /* Small results are computed at once, and calls on them are local. In reproducible mode that is
     * so on one rank too, as the precompiled loops may round otherwise than a kernel. */
    bool delivers;
    tsr_array_error *catcher;
    struct compiler *compiler; /* NULL until it is needed */
    struct pending pending;
    VEC(struct unreported_error *) unreported; /* oldest first */
    struct cache plans, shortcuts;
    struct table operations; /* by name */
    uint64_t serial;         /* the last that was given to a trace, a visit or an origin */
    int64_t launches_recorded;
    struct spec_text spec; /* for tsr_array_find_layout */
};

/* ---- call.c ---- */

struct array_call {
    struct expr_builder builder;
    struct context *context;
    tsr_trace *trace; /* the innermost, or NULL */
    tsr_tape *tape;   /* the innermost within that trace, or NULL */
    bool is_local, must_flush, needs_traced_value;
    int64_t largest_remote; /* the size of the largest operand that is not local */
    tsr_array *made;
    VEC(struct buffer *) attached;
    VEC(void *) allocations;
    struct expr_tape own_tape; /* for gradients that the call takes by itself */
    size_t room_used;
    _Alignas(16) char room[2048];
    struct error error;
};

struct thread_state {
    tsr_trace *trace;
    tsr_tape *tape;
    int chunks;
};

extern _Thread_local struct thread_state array_thread;

#define CALL ((struct array_call *)b->user)

typedef void array_body(struct expr_builder *b, void *argument);

/* The context, if a call may take a shortcut: no error stands, and this thread is in no trace. */
struct context *context_for_shortcuts(tsr_runtime *rt);

/* Runs the body of a public call, and reports any mistake. */
tsr_status array_run(tsr_runtime *rt, tsr_site site, array_body *body, void *argument);

/* The same from inside a running plan. It is outside any trace, and a mistake is a refusal. */
tsr_status array_run_nested(tsr_runtime *rt, tsr_site site, array_body *body, void *argument);

/* As tsr_array_flush, but it does not report the errors of earlier work. */
tsr_status array_flush(tsr_runtime *rt, tsr_site site);

/* The arguments of a call_kind's `run`, for the body that it passes to array_run_nested. */
struct nested_run {
    const struct expr *call;
    struct buffer *const *inputs;
    struct buffer **results;
};

/* Copies a descriptor, or refuses it. Also returns any error that stands. */
tsr_status array_read_desc(tsr_runtime *rt, void *desc, size_t size, const void *given);

/* The descriptor itself if it is of this release, or else a copy of it in `room`, or NULL. */
static inline const void *array_current_desc(tsr_runtime *rt, void *room, size_t size,
                                             const void *given) {
    if (given && ((const tsr_header *)given)->size == size) return given;
    return array_read_desc(rt, room, size, given) ? NULL : room;
}

static inline bool list_holds(const tsr_list *list, size_t item_size, size_t most) {
    return !list->count || (list->items && list->item_size == item_size && list->count <= most);
}

/* Leaves the call if the runtime has refused something. */
void array_check_runtime(struct expr_builder *b);

/* Runs part of a call in a builder of its own, whose references end with it. After a mistake the
 * first returns false, and has set the builder's `mistake` and `site`. */
bool array_try_apart(struct expr_builder *b, array_body *body, void *argument);
void array_build_apart(struct expr_builder *b, array_body *body, void *argument);

/* Leaves the call with the message that is already in the builder's error. */
_Noreturn void array_fail_again(struct expr_builder *b, enum mistake mistake);
_Noreturn void array_fail_traced(struct expr_builder *b, const char *what);

/* The items of a list, which must be of this type. */
const void *array_items(struct expr_builder *b, const tsr_list *list, size_t item_size);
#define ITEMS(type, list) ((type const *)array_items(b, &(list), sizeof(type)))

void *array_allocate(struct expr_builder *b, size_t size); /* not zeroed */
#define ALLOCATE(type, count) ((type *)array_allocate(b, (size_t)(count) * sizeof(type)))

struct compiler *array_compiler(struct expr_builder *b);

/* ---- array.c ---- */

static inline bool has_value(const struct expr *x) {
    return x->data || x->buffer;
}

static inline bool is_tracked(const struct expr *x) {
    return x->flags & EXPR_IS_TRACKED;
}

/* Whether x's values are on the host, and nothing but those values matters about it. */
static inline bool is_plain_data(const struct expr *x) {
    return x->data && !(x->flags & (EXPR_IS_WEAK | EXPR_IS_TRACED | EXPR_IS_TRACKED));
}

/* Values on the host that nothing else refers to can be changed where they are. */
static inline bool may_change_data(const struct expr *x) {
    return is_plain_data(x) && x->op == EXPR_VALUE && !(x->flags & EXPR_IS_LITERAL) &&
           atomic_load(&x->references) == 1;
}

/* A handle with nothing in it, and room for some steps. It is the caller's, until array_adopt
 * makes it last as long as the call. */
tsr_array *array_alone(struct context *context, const tsr_array_info *info, int steps);
tsr_array *array_adopt(struct expr_builder *b, tsr_array *array);
tsr_array *array_new(struct expr_builder *b, expr x);

/* An operation first notes each operand, and then begins, which may flush. */
void array_note(struct expr_builder *b, const tsr_array *array);
void array_note_operand(struct expr_builder *b, const tsr_operand *operand);
void array_begin(struct expr_builder *b);

/* Fails if the tensor is NULL, or is of another runtime. */
void array_check(struct expr_builder *b, const tsr_array *array);

/* The tensor's base or the tensor itself; in a trace, the handle that stands for that. */
tsr_array *array_root(struct expr_builder *b, tsr_array *array);

/* The builder holds no reference to these, so an assignment may free them. */
expr array_value(struct expr_builder *b, tsr_array *array);
expr array_operand(struct expr_builder *b, const tsr_operand *operand);

void array_check_writable(struct expr_builder *b, tsr_array *array);

/* x has the tensor's type and shape. The second is for a base, and ignores any layout. */
void array_assign(struct expr_builder *b, tsr_array *array, expr x);
void array_store(struct expr_builder *b, tsr_array *root, expr x);

/* As tsr_array_find_layout. It returns whether the layout was stated. */
bool array_layout(struct expr_builder *b, tsr_array *array, bool computes,
                  struct sharding *sharding);

/* As array_value, but it reads a few elements of a computed base at once, with no kernel. */
expr array_copy_of_view(struct expr_builder *b, tsr_array *view);

/* Writes dense values. It is the builder's `read`. */
void array_read_dense(struct expr_builder *b, expr x, void *to);

/* Leaves. The first takes over the reference, and leaves the call if the buffer is NULL. The second
 * holds zeros, and has the default layout if `sharding` is NULL. The third is a buffer if the
 * values are many. The last is always one, and is x itself if that has one. */
expr leaf_of_buffer(struct expr_builder *b, struct buffer *buffer);
expr leaf_create(struct expr_builder *b, tsr_dtype dtype, const tsr_coords *shape,
                 const struct sharding *sharding, const char *name);
expr leaf_of_host(struct expr_builder *b, const tsr_strided *values);
expr leaf_upload(struct expr_builder *b, expr x);

/* Fails if a leaf's buffer was being overwritten by a call that was refused. */
void leaf_check(struct expr_builder *b, const struct expr *leaf);

/* Copies x, which has a value, to the buffer of a leaf. */
void leaf_write(struct expr_builder *b, expr leaf, expr x);

/* ---- create.c and local.c ---- */

/* Checks a descriptor's type, shape and layout, and returns the layout. */
struct sharding array_sharding(struct expr_builder *b, const tsr_array_desc *desc);

/* Joins `desc->local` of all ranks. It sets the type, the shape and the sharding. */
expr leaf_of_local_parts(struct expr_builder *b, tsr_array_desc *desc, struct sharding *sharding);

/* ---- residence.c ---- */

/* Is told of each use of a tensor whose base is not shared. It returns true if the base is large
 * and on the host, and the tensor is a small view that view_narrow can find there. */
bool residence_note_use(struct expr_builder *b, const tsr_array *array, tsr_array *root);

/* A base's value, for use in an expression. */
expr residence_leave_host(struct expr_builder *b, tsr_array *root);

/* ---- view.c ---- */

/* A view of `array`, or a copy where NumPy makes one. `step` may be NULL. */
tsr_array *view_create(struct expr_builder *b, tsr_array *array, const struct view_step *step,
                       enum complex_part part);

/* The same for the caller to release. Any reshape among the steps must need no copy. */
tsr_array *view_alone(tsr_array *array, const struct view_step *steps, int count);

/* Where a tensor's elements are among its base's dense values. It returns false unless folding
 * would read them there too, and with the same strides. */
bool view_place(const tsr_array *array, struct place *place);

/* The elements of `base` that a tensor has; and `base` with those replaced by x. */
expr view_read(struct expr_builder *b, const tsr_array *array, expr base);
expr view_write(struct expr_builder *b, const tsr_array *array, expr base, expr x);

/* Narrows the memory of a tensor's base, which has strides, to the tensor's own elements. It
 * returns false if they have no strides, or if their place depends on a tensor. */
bool view_narrow(const tsr_array *array, tsr_strided *memory);

void strided_index(tsr_strided *memory, const tsr_coords *shape, const struct index_map *map);

/* Whether NumPy would have the tensor's elements adjacent, and in row-major order. */
bool view_is_dense(const tsr_array *array);

bool views_equal(const tsr_array *x, const tsr_array *y);

/* Whether two tensors have an element in common. */
bool views_overlap(const tsr_array *x, const tsr_array *y);

/* ---- pending.c ---- */

void pending_add(struct expr_builder *b, expr x);
void pending_flush(struct expr_builder *b);

/* For the end of the program. It computes only what can fail, so that no error is lost. */
void pending_check(struct expr_builder *b);
void pending_clear(struct pending *pending);

/* Gives each a value, or replaces it by an equal leaf. The builder then holds them. */
void pending_compute(struct expr_builder *b, expr *xs, int count);

/* Sets `is_exclusive` of those bases that have a buffer to themselves. It may flush. */
void pending_find_exclusive(struct expr_builder *b, tsr_array *const *roots, int count);

/* ---- failures.c ---- */

struct flush_root {
    expr x;
    const struct source_set *set; /* those that have the same one are computed together */
};

/* Lists the nodes that a flush is to store, group by group, and returns their number. Both arrays
 * of flags are by position. It may add roots, and keeps alive the inputs that several groups use.
 */
int group_roots(struct expr_builder *b, const struct expr_order *order, bool *is_root,
                bool *is_dead, struct flush_root *roots);

/* These follow an array_try_apart that failed. The first keeps the error for failures_report, and
 * returns whether it could. The second says that the call is about to report it. */
bool failure_defer(struct expr_builder *b);
void failure_note_reported(struct expr_builder *b);

/* Leaves the call with the oldest error that was kept, if there is one, and forgets the others. */
void failures_report(struct expr_builder *b);
void failures_forget(struct context *context);

/* ---- plan.c ---- */

/* What to compute. It is a function, or a listing with `inputs[i]` at the position `places[i]`. */
struct plan_request {
    const char *name;
    struct digest digest; /* of the function or the listing */
    const struct function *function;
    const struct expr_listing *listing;
    const int *places;
    const expr *inputs;                    /* each has a value */
    const bool *is_dead;                   /* its buffer may be overwritten; NULL if none may */
    const struct sharding *const *layouts; /* of each result; NULL, or NULL entries, for any */
    int input_count, result_count;
    bool may_defer; /* a failure on the precompiled loops */
};

/* Returns false, with no results, if a failure was deferred. */
bool plan_run(struct expr_builder *b, const struct plan_request *request, expr *results);
char *plan_explain(struct expr_builder *b, const struct plan_request *request, const char *stage);
void plan_release(void *unused, void *value);

/* Fills in what is NULL in `made`: each leaf as it is, and each other node from its new inputs. */
void listing_rebuild(struct expr_builder *b, const struct expr_listing *listing, expr *made);

/* As function_digest. It also has the lines, which errors and explanations name. */
struct digest function_digest_with_lines(const struct function *function);

/* A function that holds references to copies of the two lists. */
struct function function_of(const expr *parameters, int parameter_count, const expr *results,
                            int result_count);

/* ---- interpreter.c ---- */

/* Up to this much work, the precompiled loops take less time than a launch. */
enum { TINY_WORK = 16384 };

/* Prepares to run a simplified function on the precompiled loops. Returns NULL if it has a layout,
 * a call that they lack, or more work than `most`. Work is counted in elements. `parameters` has
 * their strides, and `destinations` has for each result the parameter that it replaces, or -1. With
 * NULL for those two, parameters are dense and are only read. */
struct interpreter *interpreter_create(const struct function *function, int64_t most,
                                       const struct place *parameters, const int *destinations);
void interpreter_free(struct interpreter *interpreter); /* it ignores NULL */
int64_t interpreter_work(const struct interpreter *interpreter);

/* Each input has a value. The results are new leaves. */
void interpreter_run(struct expr_builder *b, struct interpreter *interpreter, const expr *inputs,
                     expr *results);

/* As passes_run. The bases of the parameters, and then of the results, follow its own. */
const struct expr *interpreter_run_on(const struct interpreter *interpreter, uintptr_t *bases,
                                      struct error *error);

/* ---- shortcut.c ---- */

enum { MOST_SHORTCUT_OPERANDS = 64 }; /* and results */

struct shortcut_call {
    struct digest key; /* of all that the call is given, but its operands */
    const tsr_operand *operands;
    int count;
    tsr_array **results;

    /* Either it is a call of this function, or `repeat` makes it again with other operands. */
    const tsr_function *function;
    bool (*repeat)(tsr_runtime *rt, const void *desc, const tsr_operand *operands,
                   tsr_array **results);
    const void *desc;
};

/* Returns whether it has made the call. It never blocks. */
bool shortcut_take(struct context *context, const struct shortcut_call *call);

/* Is told of a call that has succeeded in the usual way. */
void shortcut_note(struct context *context, const struct shortcut_call *call, int result_count);
void shortcut_free(void *unused, void *value);

/* ---- share.c ---- */

/* Attaches `memory` as a piece of the target. Only the ranks in `ranks` give any. */
void share_attach(const struct buffer *buffer, tsr_target target, tsr_list ranks, int64_t piece,
                  const tsr_strided *memory, bool writes, tsr_site site);

/* Whether a base that has `shared` still shares it. If not, it goes back to its own buffer. */
bool share_is_active(struct expr_builder *b, tsr_array *root);

static inline bool array_is_shared(struct expr_builder *b, tsr_array *root) {
    return root->shared && share_is_active(b, root);
}

/* These are for a tensor whose base is shared. The first gives a copy of its values. */
expr share_read(struct expr_builder *b, const tsr_array *array);
void share_write(struct expr_builder *b, const tsr_array *array, expr x);

/* A buffer with the tensor's memory attached. The end of the call waits for its work. */
struct buffer *share_open(struct expr_builder *b, const tsr_array *array, bool writes);
void share_check_work(struct expr_builder *b, const tsr_array *array, struct buffer *buffer);

/* Waits for the work on a buffer with attached memory, and frees the buffer. */
void share_detach(struct buffer *buffer, tsr_site site);

/* ---- storage.c ---- */

/* A tensor as a buffer, for the runtime's own calls. A view goes through a copy. */
struct storage {
    tsr_array *array;
    bool writes;
    struct buffer *buffer; /* storage_open sets these two */
    tsr_array *holder;
};

void storage_open(struct expr_builder *b, struct storage *items, int count);
void storage_close(struct expr_builder *b, const struct storage *items, int count);

/* ---- trace.c ---- */

/* The handle that stands for a tensor's base, which was made outside the call's trace. */
tsr_array *trace_capture(struct expr_builder *b, tsr_array *array);

/* As array_layout, for a tensor that depends on the inputs of the call's trace. */
bool trace_layout(struct expr_builder *b, tsr_array *array, struct sharding *sharding);

uint64_t trace_serial(const tsr_trace *trace);

/* Is told of each reference that a call returns. */
void trace_note_result(tsr_trace *trace, tsr_array *array);

_Noreturn void trace_fail_escaped(struct expr_builder *b, const tsr_array *root);
