#include "tests/schedule/trial.h"

#include <inttypes.h>
#include <math.h>

struct trial trial_start(void) {
    tsr_runtime *rt = tsr_init();
    REQUIRE(rt);
    return (struct trial){rt, compiler_create(rt, TSR_SITE), .random = 1};
}

int trial_finish(struct trial *t) {
    free(t->explanation);
    free(t->schedule);
    compiler_destroy(t->compiler);
    return tsr_finalize(t->rt) != TSR_OK;
}

int64_t trial_below(struct trial *t, int64_t count) {
    t->random = t->random * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)((t->random ^ t->random >> 29) >> 20) % count;
}

static int64_t part_count(const struct expr *x) {
    return x->size * (1 + dtype_is_complex(x->dtype));
}

static void *room_for(struct trial *t, const struct expr *x) {
    return expr_scratch(t->b, (size_t)x->size + 1, dtype_table[x->dtype].size);
}

expr trial_numbers(struct trial *t, tsr_dtype dtype, tsr_coords shape,
                   const struct sharding *sharding, int64_t least, int64_t most) {
    int number = t->input_count++;
    REQUIRE(number < MOST_INPUTS);
    expr x = t->inputs[number] = expr_parameter(t->b, number, dtype, shape, sharding, 0);
    const struct dtype_info *part = &dtype_table[dtype_table[dtype].part];
    char *data = t->data[number] = room_for(t, x);
    t->parameters[number] = (struct program_parameter){0};
    for (int64_t e = 0; e < part_count(x); e++)
        part->from_doubles(data + (size_t)e * part->size,
                           &(double){(double)(least + trial_below(t, most - least + 1))}, 1);
    return x;
}

static struct sharding parsed(struct trial *t, tsr_mesh *mesh, const char *spec, int dims) {
    struct sharding sharding;
    REQUIRE(!sharding_parse(&sharding, mesh, spec, dims, t->b->error));
    return sharding;
}

expr trial_input(struct trial *t, tsr_dtype dtype, tsr_coords shape, tsr_mesh *mesh,
                 const char *spec) {
    struct sharding sharding =
        mesh ? parsed(t, mesh, spec, shape.count) : compiler_default_sharding(t->compiler, &shape);
    return trial_numbers(t, dtype, shape, &sharding, -3, 3);
}

expr trial_shard(struct trial *t, expr x, tsr_mesh *mesh, const char *spec) {
    struct sharding sharding = parsed(t, mesh, spec, x->shape.count);
    return expr_shard(t->b, x, &sharding);
}

void trial_result(struct trial *t, expr x) {
    REQUIRE(t->result_count < MOST_RESULTS);
    t->results[t->result_count++] = x;
}

/* ---- The reference ---- */

static tsr_strided dense(const struct expr *x, const void *data) {
    return strided_with_strides(&(tsr_strided){(void *)data, x->dtype, .shape = x->shape});
}

static void evaluate(struct trial *t, const struct function *function, const void **expected) {
    struct expr_listing listing = expr_list(t->b, function->results, function->result_count, NULL);
    const void **data = expr_scratch(t->b, (size_t)listing.count, sizeof *data);
    for (int n = 0; n < listing.count; n++) {
        expr x = listing.at[n].x;
        tsr_strided inputs[2 + TSR_MAX_AXES] = {0};
        for (int i = 0; i < x->input_count; i++)
            inputs[i] = dense(x->inputs[i], data[listing.at[n].inputs[i]]);
        if (x->op == EXPR_PARAMETER || x->op == EXPR_VALUE) {
            data[n] = x->op == EXPR_VALUE ? x->data : t->data[x->number];
        } else if (x->op == EXPR_SHARD) {
            data[n] = inputs[0].data;
        } else {
            tsr_strided result = dense(x, data[n] = room_for(t, x));
            REQUIRE(!expr_evaluate(x, inputs, &result, t->b->error));
        }
    }
    for (int r = 0; r < function->result_count; r++)
        expected[r] = data[listing.roots[r]];
}

static void compare(struct trial *t, int result, const char *found, const char *expected) {
    const struct expr *x = t->results[result];
    const struct dtype_info *part = &dtype_table[dtype_table[x->dtype].part];
    for (int64_t e = 0; e < part_count(x); e++) {
        double ours, theirs;
        part->to_doubles(&ours, found + (size_t)e * part->size, 1);
        part->to_doubles(&theirs, expected + (size_t)e * part->size, 1);
        if (ours == theirs || (isnan(ours) && isnan(theirs)) ||
            fabs(ours - theirs) <= t->tolerance * fmax(1, fabs(theirs)))
            continue;
        fprintf(stderr, "trial %d: number %" PRId64 " of result %d is %.17g, and not %.17g\n%s",
                t->number, e, result, ours, theirs, t->explanation);
        exit(1);
    }
}

/* ---- Running ---- */

static tsr_status do_nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

/* Each point writes its own shard again, so that no rank has more than the layout gives it. */
static struct buffer *buffer_of_input(struct trial *t, int number) {
    const struct expr *x = t->inputs[number];
    tsr_strided values = dense(x, t->data[number]);
    struct buffer *buffer = buffer_create(t->rt, x->dtype, x->shape, x->sharding, NULL, TSR_SITE);
    REQUIRE(buffer && !buffer_write(buffer, &values, TSR_SITE));
    if (!buffer->sharding.mesh) return buffer;
    tsr_task *keep = tsr_task_create(t->rt, .name = "keep", .cpu = do_nothing);
    REQUIRE(!tsr_index_launch(
        t->rt, .task = keep, .replicated = true,
        .access = TSR_ACCESS(TSR_READ_WRITE(buffer_parts(buffer, ~0U, NULL, false, TSR_SITE)))));
    return buffer;
}

static void check_unchanged(struct trial *t, int number, struct buffer *buffer) {
    const struct expr *x = t->inputs[number];
    void *found = room_for(t, x);
    REQUIRE(!buffer_read(buffer, found, TSR_SITE));
    REQUIRE(!memcmp(found, t->data[number], (size_t)x->size * dtype_table[x->dtype].size));
}

static void run_once(struct trial *t, struct program *program, const void *const *expected) {
    struct program_argument arguments[MOST_INPUTS] = {0};
    struct buffer *results[MOST_RESULTS];
    bool checks = !t->is_unchecked && !tsr_is_dry_run(t->rt);
    for (int i = 0; i < t->input_count; i++)
        arguments[i] = (struct program_argument){
            t->parameters[i].is_on_host ? NULL : buffer_of_input(t, i), t->data[i]};
    REQUIRE(!program_run(program, arguments, results, TSR_SITE));
    t->bits = DIGEST_EMPTY, t->reused_count = 0;
    for (int r = 0; r < t->result_count; r++) {
        const struct expr *x = t->results[r];
        for (int i = 0; i < t->input_count; i++)
            t->reused_count += results[r] == arguments[i].buffer;
        REQUIRE(x->op != EXPR_SHARD || sharding_equal(x->sharding, &results[r]->sharding));
        if (checks) {
            void *found = room_for(t, x);
            REQUIRE(!buffer_read(results[r], found, TSR_SITE));
            compare(t, r, found, expected[r]);
            t->bits = digest_bytes(t->bits, found, (size_t)x->size * dtype_table[x->dtype].size);
        }
        buffer_release(results[r]);
    }
    for (int i = 0; i < t->input_count; i++) {
        if (checks && arguments[i].buffer && !t->parameters[i].may_overwrite)
            check_unchanged(t, i, arguments[i].buffer);
        buffer_release(arguments[i].buffer);
    }
}

static expr *retained(const expr *xs, int count) {
    expr *copy = NEW_ARRAY(expr, (size_t)count);
    for (int n = 0; n < count; n++)
        copy[n] = expr_retain(xs[n]);
    return copy;
}

struct attempt {
    struct trial *t;
    void (*build)(struct trial *t, struct expr_builder *b);
};

static void build_and_run(struct expr_builder *b, void *context) {
    const struct attempt *attempt = context;
    struct trial *t = attempt->t;
    t->b = b, t->input_count = t->result_count = 0;
    attempt->build(t, b);
    struct function function = {retained(t->inputs, t->input_count),
                                retained(t->results, t->result_count), t->input_count,
                                t->result_count};
    function_simplify(b, &function);
    const void *expected[MOST_RESULTS] = {0};
    if (!t->is_unchecked && !tsr_is_dry_run(t->rt)) evaluate(t, &function, expected);
    struct program *program =
        program_compile(t->compiler, &function, t->parameters, "trial", b->error);
    function_free(&function);
    if (!program) EXPR_FAIL(VALUE, "it was not compiled");
    free(t->explanation);
    free(t->schedule);
    t->explanation = program_explain(program);
    t->schedule = program_print(program);
    for (int run = 0; run < (t->runs ?: 1); run++)
        run_once(t, program, expected);
    program_free(program);
}

void trial_run(struct trial *t, void (*build)(struct trial *t, struct expr_builder *b)) {
    struct error error;
    struct expr_builder b = {.site = {"trial.py", 1}, .error = &error};
    if (expr_build(&b, build_and_run, &(struct attempt){t, build})) return;
    fprintf(stderr, "trial %d: %s\n", t->number, error.text);
    exit(1);
}
