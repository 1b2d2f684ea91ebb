/* Graph IR: what a tensor program computes, with no word of how or where.
 *
 * There is one kind of node, `struct expr`. It is both an operation and its value, has a type and a
 * shape, and keeps the user's source line. An expression never changes its meaning, so assignment
 * makes a new one. `u[1:] = u[:-1] * 2` is
 *
 *     a = view u            (i) -> (i)        7 elements
 *     b = map multiply a, 2
 *     v = update u, b       (i) -> (i + 1)    8 elements
 *
 * Each operation is a nest of *loops*, with an *index map* for each input and for its result, as in
 * an einsum. A product is (i, k), (k, j) -> (i, j). A loop that the result does not use is reduced.
 * Shapes, layouts, fusion, halos and gradients all follow from those maps. A view and an update
 * with one map are each other's transposes, and so are a gather and a scatter.
 *
 * The IR is strict: every conversion and broadcast is a node, except that an operand of a map may
 * have no dimensions. The expr_* functions that take a builder check their operands, apply the
 * rewrites that change no bit of the result, and *fold*: if the inputs are known on the host and
 * the result is small, they compute it at once with precompiled loops.
 *
 * Complex numbers are taken apart as they are built. A complex expression is a leaf, an EXPR_SHARD,
 * an EXPR_MARK, a call's result or an EXPR_COMPLEX, so nothing else need know of them. */
#pragma once

#include "base/arena.h"
#include "compiler/buffer/buffer.h"
#include "compiler/tile/ir.h"

#include <setjmp.h>

/* ---- Index maps ---- */

enum {
    MAX_LOOPS = 3 * TSR_MAX_AXES,
    LOOP_NONE = -1, /* the coordinate is `offset` */
    LOOP_DATA = -2, /* it is an element of the node's input number `offset` */
    LOOP_ALL = -3   /* a call uses the whole dimension in each iteration */
};

/* One coordinate: offset + step * (the index of `loop`). */
struct index {
    int loop;
    int64_t offset, step;
};

struct index_map {
    int count; /* the dimensions of what is indexed */
    struct index at[TSR_MAX_AXES];
};

struct loops {
    int count;
    uint32_t reduced; /* a bit for each loop whose iterations are combined by `function` */
    uint32_t serial;  /* a bit for each loop that cannot be split, such as a scan's */
    int64_t extents[MAX_LOOPS];
};

/* ---- Expressions ---- */

enum expr_op {
    EXPR_VALUE,     /* () a leaf, with `data`, a `buffer` or both */
    EXPR_PARAMETER, /* () input `number` of a function, with `sharding` */
    EXPR_IOTA,      /* () the i64s 0, 1, ... in one dimension */
    EXPR_MAP,       /* (x...) `function`, whose operands have one type but for where's condition */
    EXPR_CONVERT,   /* (x) */
    EXPR_BITCAST,   /* (x) */
    EXPR_COMPLEX,   /* (real, imaginary) */
    EXPR_REAL,      /* (z) */
    EXPR_IMAG,      /* (z) */
    EXPR_VIEW,      /* (x) maps[0] indexes x. It slices, flips, transposes and broadcasts. */
    EXPR_RESHAPE,   /* (x) in row-major order. It has no index map. */
    /* (base, x) is `base` with x's elements in the places of maps[0], which uses every loop whose
     * extent is not 1, and uses it once. The loops are x's dimensions. */
    EXPR_UPDATE,
    /* (x, i...) is a view in which some coordinates are LOOP_DATA. Each i is i64 and has the
     * result's shape. A negative one counts from the end, and one out of range fails at `site`. */
    EXPR_GATHER,
    /* (base, x, i...) is such an update. Elements are combined with base's by `function`. With
     * FN_NONE they replace it, and of equal indices the last in row-major order wins. */
    EXPR_SCATTER,
    /* (x) `function` over the bit set `axes`, which the result lacks. x is never a narrow float. */
    EXPR_REDUCE,
    EXPR_SCAN, /* (x) an inclusive `function` along the one bit of `axes`; likewise */
    /* (x, y) a sum of products. maps[0] and maps[1] have offsets of 0 and steps of 1, and use no
     * loop twice. The result's dimensions are the first loops, each in x, y or both; the others are
     * in both. x and y have one type. Narrow floats accumulate in f32, which is then the result. */
    EXPR_CONTRACT,
    EXPR_CALL, /* (x...) `call`. It has no value itself. maps has its inputs', then its results'. */
    EXPR_RESULT, /* (call) its result `number` */
    EXPR_SHARD,  /* (x) the same values, laid out as `sharding` */
    EXPR_MARK,   /* (x) the same values; see enum mark */
    EXPR_OP_COUNT
};

enum mark {
    MARK_VARIABLE,      /* a gradient is taken with respect to it */
    MARK_STOP_GRADIENT, /* no gradient passes through it */
    MARK_RECOMPUTE      /* what uses it is never merged with what uses its input; see remat */
};

/* EXPR_IS_TRACED, EXPR_IS_TRACKED and EXPR_IS_STAND_IN pass from inputs to results. */
enum {
    /* A leaf's value is part of the program's text, so code may be specialized on it. Other leaves
     * are run-time inputs. What is folded from literals is a literal. */
    EXPR_IS_LITERAL = 1,
    EXPR_IS_WEAK = 2,   /* it has no dimensions, and takes the type of what it meets (NEP 50) */
    EXPR_IS_TRACED = 4, /* it depends on a parameter, so it has no value yet */
    /* It depends on a variable of an open tape, so it keeps its inputs even once it is computed. */
    EXPR_IS_TRACKED = 8,
    EXPR_OWNS_DATA_ = 16,
    EXPR_IS_TARGET_ = 32,
    /* It is traced, and stands for values on the host; see expr_would_inspect. */
    EXPR_IS_STAND_IN = 64
};

struct expr {
    atomic_int references;
    enum expr_op op;
    unsigned flags;
    tsr_dtype dtype;
    tsr_coords shape;
    int64_t size; /* the number of elements */
    tsr_site site;

    enum tile_function function;
    unsigned axes;
    int number;                      /* for EXPR_MARK, the enum mark */
    int chunks;                      /* of a contraction, to overlap its transfers; 0 by default */
    const struct index_map *maps;    /* these three last as long as the node */
    const struct sharding *sharding; /* NULL if the user stated none */
    const struct call *call;

    /* Its value, once that is known: dense and row-major on the host, in a region, or both. */
    const void *data;
    struct buffer *buffer;
    struct expr_tape *tape; /* if it is tracked */

    /* These belong to the pass that is running; see struct expr_order. */
    union {
        uint64_t visit;
        struct expr *next_dead;
    };
    int position;

    int input_count;
    struct expr **inputs;
};

typedef struct expr *expr;

extern const char *const expr_op_names[EXPR_OP_COUNT];

/* On any thread. Both ignore NULL. Releasing a long chain takes no more stack than a short one. */
expr expr_retain(expr x);
void expr_release(expr x);

/* A leaf with one reference, whose elements the caller sets. It needs no builder. */
expr expr_allocate(tsr_dtype dtype, const tsr_coords *shape, int64_t size);

/* These give x its value. Unless x is tracked, it becomes a leaf. The first retains the buffer,
 * and the second copies the values. Each is called at most once for a node. */
void expr_set_buffer(expr x, struct buffer *buffer);
void expr_set_data(expr x, const tsr_strided *values);

/* Holds every node that depends on a variable, from the start of the outermost gradient to its end.
 * A zeroed tape is empty. Closing it leaves it empty, and its nodes are then no longer tracked. */
struct expr_tape {
    VEC(expr) nodes;
};

void expr_tape_close(struct expr_tape *tape);

/* These are for all operations but reshapes and those with no inputs. The base of an update or a
 * scatter has no map: it is laid out as the result is. `result` is 0, but for a call. */
struct loops expr_loops(const struct expr *x);
struct index_map expr_input_map(const struct expr *x, int input);
struct index_map expr_result_map(const struct expr *x, int result);

/* Whether computing x can fail for some values of its inputs. */
bool expr_can_fail(const struct expr *x);

/* Whether x is one real number or bool that is known on the host, or a broadcast of one. */
bool expr_is_number(const struct expr *x, double *value);

/* Whether x, or the input of the view x, has `data`; and if so, where its elements are. */
bool expr_on_host(const struct expr *x, tsr_strided *memory);

/* Adds all that x has but its inputs, its site and its value. A literal's value is added. The
 * result is the same on every rank. */
struct digest expr_digest(struct digest digest, const struct expr *x);

/* ---- Builders ----
 *
 * A builder holds a reference to each node that it makes until it ends, so code that builds counts
 * no references, and retains only what it keeps. A mistake leaves by longjmp, so that code tests
 * for no errors either, and takes any memory that it needs from expr_scratch. */

struct expr_builder {
    tsr_site site; /* of the nodes that are made next */
    int chunks;    /* of the contractions that are made next */
    /* Writes x's dense values, or fails. It is for shapes that depend on data, and may be NULL. */
    void (*read)(struct expr_builder *b, expr x, void *to);
    void *user;

    /* After a mistake: Python's class for it, and a message that has no site. */
    enum mistake { MISTAKE_VALUE = 1, MISTAKE_TYPE, MISTAKE_INDEX, MISTAKE_OVERFLOW } mistake;
    struct error *error;

    jmp_buf exit;
    struct arena scratch;
    expr *made, first_made[16];
    size_t made_count, made_room;
};

/* Calls build(b, context), and returns whether that made no mistake. The caller sets the first four
 * members and `error`; the others need no value. */
bool expr_build(struct expr_builder *b, void (*build)(struct expr_builder *b, void *context),
                void *context);

_Noreturn void expr_fail(struct expr_builder *b, enum mistake mistake, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define EXPR_FAIL(kind, ...) expr_fail(b, MISTAKE_##kind, __VA_ARGS__)

void *expr_scratch(struct expr_builder *b, size_t count, size_t size); /* zeros */
expr expr_keep(struct expr_builder *b, expr x); /* retains x until the builder ends */

/* An axis that may count from the end, and a list of such axes as a bit set. */
int expr_axis(struct expr_builder *b, int64_t axis, int dims);
unsigned expr_axes(struct expr_builder *b, const tsr_coords *axes, int dims);

/* A builder calls this where it would check x's values, or choose by them, if they were on the
 * host. It fails for a stand-in, so that what is built from one serves for any values. */
void expr_would_inspect(struct expr_builder *b, const struct expr *x);

/* The value of a bool or an integer that has one element. It may block; see `read`. */
int64_t expr_read_integer(struct expr_builder *b, expr x);

/* ---- Primitives (primitives.c) ---- */

/* Results of up to this many elements, and this many iterations, are folded. A result with no
 * elements is always a leaf, unless it is a call's, a mark or a layout. */
enum { EXPR_FOLDED_SIZE = 4096, EXPR_FOLDED_WORK = 1 << 16 };

expr expr_from_host(struct expr_builder *b, const tsr_strided *values, unsigned flags); /* a copy */
expr expr_from_buffer(struct expr_builder *b, struct buffer *buffer);
expr expr_parameter(struct expr_builder *b, int number, tsr_dtype dtype, tsr_coords shape,
                    const struct sharding *sharding, unsigned flags);

/* Weak literals. */
expr expr_integer(struct expr_builder *b, int64_t value);
expr expr_real(struct expr_builder *b, double value);
expr expr_bool(struct expr_builder *b, bool value);

expr expr_iota(struct expr_builder *b, int64_t count);

/* As NumPy's astype, but complex numbers cannot become real. A weak integer must fit. The result is
 * never weak. */
expr expr_convert(struct expr_builder *b, expr x, tsr_dtype dtype);
expr expr_bitcast(struct expr_builder *b, expr x, tsr_dtype dtype);

expr expr_complex(struct expr_builder *b, expr real, expr imaginary);
expr expr_real_part(struct expr_builder *b, expr x); /* of any type */
expr expr_imag_part(struct expr_builder *b, expr x);

expr expr_view(struct expr_builder *b, expr x, tsr_coords shape, const struct index_map *map);
expr expr_reshape(struct expr_builder *b, expr x, tsr_coords shape); /* one extent may be -1 */

/* x is converted to the type of `base`. If x replaces every element, the result is only a view of
 * x, and so has nothing of the layout of `base`. */
expr expr_update(struct expr_builder *b, expr base, expr x, const struct index_map *map);

/* In these two, a LOOP_DATA's `offset` is a position in `indices`. Those are integers of any type,
 * and are broadcast to `shape` or to x's. Those that are known on the host are checked at once. */
expr expr_gather(struct expr_builder *b, expr x, tsr_coords shape, const struct index_map *map,
                 const expr *indices, int count);
expr expr_scatter(struct expr_builder *b, expr base, expr x, const struct index_map *map,
                  const expr *indices, int count, enum tile_function function);

/* These three give x's type, and compute narrow floats in f32. `function` is one that FOLDS. */
expr expr_reduce(struct expr_builder *b, expr x, enum tile_function function, unsigned axes);
expr expr_scan(struct expr_builder *b, expr x, enum tile_function function, int axis);

/* An einsum of two operands, as in "bik", "kj", "bij", with any characters as labels. The operands
 * are promoted. Diagonals, sums over one operand, and extents of 1 that broadcast are allowed. */
expr expr_contract(struct expr_builder *b, expr x, const char *x_labels, expr y,
                   const char *y_labels, const char *labels);

expr expr_shard(struct expr_builder *b, expr x, const struct sharding *sharding);
expr expr_mark(struct expr_builder *b, expr x, enum mark mark); /* not MARK_VARIABLE */
expr expr_variable(struct expr_builder *b, expr x, struct expr_tape *tape);

/* The node `like` with other inputs of the same types and shapes. It keeps the site of `like`. */
expr expr_rebuild(struct expr_builder *b, const struct expr *like, const expr *inputs);

/* ---- Shorthands for views (views.c) ---- */

struct index_map index_map_identity(int dims);

/* `outer` indexes something by loops that are the dimensions which `inner` indexes. */
struct index_map index_map_compose(const struct index_map *outer, const struct index_map *inner);

expr expr_broadcast(struct expr_builder *b, expr x, tsr_coords shape); /* by NumPy's rule */
tsr_coords expr_common_shape(struct expr_builder *b, const expr *xs, int count);
expr expr_full(struct expr_builder *b, double value, tsr_dtype dtype, tsr_coords shape);
expr expr_transpose(struct expr_builder *b, expr x, const tsr_coords *order);
expr expr_slice(struct expr_builder *b, expr x, int axis, int64_t start, int64_t count,
                int64_t step);
expr expr_expand(struct expr_builder *b, expr x, unsigned axes); /* the result's new extents of 1 */
expr expr_squeeze(struct expr_builder *b, expr x, unsigned axes); /* takes index 0 along those */
expr expr_coordinate(struct expr_builder *b, tsr_coords shape, int axis); /* each element's, i64 */

/* x moved by `distance` along an axis, towards higher indices if that is positive. The scalar
 * `fill` takes the places that are left. */
expr expr_shift(struct expr_builder *b, expr x, int axis, int64_t distance, expr fill);
expr expr_flip(struct expr_builder *b, expr x, int axis);

/* ---- Elementwise functions (elementwise.c, complex.c) ---- */

/* The type to which NumPy 2 promotes these. */
tsr_dtype expr_common_type(const expr *xs, int count);

/* One of Tile IR's functions, with NumPy's promotion and broadcasting. Unused operands are NULL. */
__attribute__((nonnull(3))) expr expr_map(struct expr_builder *b, enum tile_function function,
                                          expr x, expr y, expr z);

#define EXPR1(function, x) expr_map(b, FN_##function, x, NULL, NULL)
#define EXPR2(function, x, y) expr_map(b, FN_##function, x, y, NULL)
#define EXPR_WHERE(condition, x, y) expr_map(b, FN_WHERE, condition, x, y)

/* Any elementwise function of tsr_tile.h, or real, imag or conj. The first gives a number from 1,
 * or 0 if there is no such function. The last does both steps, for a name that is known to exist.
 */
int expr_elementwise_find(const char *name, int *arity);
expr expr_elementwise(struct expr_builder *b, int found, const expr *xs);
expr expr_apply(struct expr_builder *b, const char *name, expr x, expr y, expr z);

/* ---- Calls ----
 *
 * A call is what is no primitive: a library's function, a user's kernel, a branch or loop, or a
 * composite that has a gradient or a faster kernel of its own. */

enum { MAX_CALL_OPTIONS = 24 };

struct call_result {
    tsr_dtype dtype;
    tsr_coords shape;
};

struct call {
    const struct call_kind *kind;
    struct loops loops; /* those along which it may be split; there may be none */
    int result_count;
    const struct call_result *results;
    int64_t options[MAX_CALL_OPTIONS]; /* the same on every rank. They identify any `user`. */
    void *user;
};

/* A kind has `expand`, `task` or `run`. Any member but `name` may be NULL. */
struct call_kind {
    const char *name;
    /* Its definition in other operations. */
    void (*expand)(struct expr_builder *b, const struct call *call, const expr *inputs,
                   expr *results);
    /* A task that READs the inputs and then WRITEs the results, each dense and row-major. A result
     * that lacks a reduced loop is a sum. `args` stays NULL, or gets memory to free(). */
    tsr_task *(*task)(tsr_runtime *rt, const struct expr *call, tsr_value *args);
    /* Runs it on the program's thread, on whole tensors, and makes its results. */
    tsr_status (*run)(tsr_runtime *rt, const struct expr *call, struct buffer *const *inputs,
                      struct buffer **results);
    /* Computes it in host memory, for folding. The results are dense. */
    tsr_status (*evaluate)(const struct call *call, const tsr_strided *inputs,
                           const tsr_strided *results, struct error *error);
    /* Sets gradients[i] for each input, or leaves NULL for zero. A NULL cotangent is zero too. By
     * default, the gradient is that of `expand`. */
    void (*gradient)(struct expr_builder *b, expr call, const expr *cotangents, expr *gradients);
    void (*retain)(void *user); /* on any thread */
    void (*release)(void *user);
    /* How many elements of a dimension an iteration of a `task` uses, from its index on. It is 1 by
     * default. A piece is cut off at the tensor's bounds. */
    int64_t (*width)(const struct expr *call, int operand, int dim);
    bool can_fail; /* for some values of its inputs; one that has `run` is always taken to */
};

/* Copies `call` and `maps`. With NULL for `maps`, every dimension is LOOP_ALL. */
void expr_call(struct expr_builder *b, const struct call *call, const expr *inputs, int count,
               const struct index_map *maps, expr *results);
expr expr_result(struct expr_builder *b, expr call, int number);

/* Retains the call's `user` until the builder ends, even if that is by a mistake. */
void expr_keep_user(struct expr_builder *b, const struct call *call);

/* ---- Whole graphs (function.c, gradient.c) ---- */

/* Nodes in an order in which inputs come first. It depends only on the graph's structure. It holds
 * no references. Each node's `position` is its place here, until another order includes it. */
struct expr_order {
    expr *at;
    int count;
};

/* Lists the roots and what they depend on. It lists a node for which `is_leaf` is true, but not
 * that node's inputs. `is_leaf` may be NULL. The caller frees `at`. */
struct expr_order expr_sort(const expr *roots, int count, bool (*is_leaf)(const struct expr *x));

/* The same in a builder's memory, with the positions of each node's inputs and of the roots. It
 * stays valid whatever is built or sorted meanwhile. A leaf's `inputs` is NULL. */
struct expr_listing {
    struct expr_entry {
        expr x;
        int *inputs;
    } * at;
    int count, *roots;
};

struct expr_listing expr_list(struct expr_builder *b, const expr *roots, int count,
                              bool (*is_leaf)(const struct expr *x));

/* A closed graph. Its leaves are its parameters, and values that are known on the host. */
struct function {
    expr *parameters, *results; /* it holds references to these */
    int parameter_count, result_count;
};

void function_free(struct function *function); /* frees the two arrays, and not the struct */

/* Builds the function's body again, with these arguments for its parameters. */
void function_inline(struct expr_builder *b, const struct function *function, const expr *arguments,
                     expr *results);

/* Replaces the results by equal ones. It expands the calls that have no `task` or `run`, removes
 * marks and repeated work, and folds again. */
void function_simplify(struct expr_builder *b, struct function *function);

/* The function with every call expanded that can be. It lasts as long as the builder. */
struct function function_in_primitives(struct expr_builder *b, struct function function);

/* Reverse mode. gradients[v] is the sum over the outputs of cotangent times derivative, with
 * respect to variables[v], which is from expr_variable. The results can be differentiated in turn.
 */
void expr_gradients(struct expr_builder *b, const expr *outputs, const expr *cotangents, int count,
                    const expr *variables, int variable_count, expr *gradients);

/* It identifies what the function computes, and is the same on every rank. */
struct digest function_digest(const struct function *function);

/* The function's results, as a call whose gradient computes the function again. The call takes the
 * function over. */
void expr_remat(struct expr_builder *b, struct function function, const expr *arguments,
                expr *results);

/* ---- Precompiled loops (evaluate.c) ---- */

/* Computes one node in host memory, on the calling thread. `results` is dense, and has one entry
 * except for a call, which must have `evaluate`. It fails on an index that is out of range. */
tsr_status expr_evaluate(const struct expr *x, const tsr_strided *inputs,
                         const tsr_strided *results, struct error *error);

/* ---- Text (text.c, linalg.c) ---- */

/* MLIR's generic syntax, in the dialect tessera.graph. The caller frees it. */
char *function_print(const struct function *function, const char *name);

/* The function in MLIR's dialects linalg, tensor, arith and math, or NULL with an error. */
char *function_export(const struct function *function, const char *name, struct error *error);
