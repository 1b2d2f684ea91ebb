/* The dialect of C for CPUs, and the source of a whole kernel. */
#include "compiler/backends/cpu/cpu.h"

#include <limits.h>
#include <math.h>

/* ---- Storage ---- */

/* An array whose last use has passed serves again, so that a block's tiles stay in the first-level
 * cache. The extra line keeps arrays whose sizes are powers of two from sharing the cache's sets.
 */
static const char *allocate(struct printer *p, const char *type, const tsr_coords *shape,
                            tsr_dtype dtype, int now, int last_use) {
    struct cpu_printer *cpu = cpu_of(p);
    size_t size = (size_t)shape_elements(shape) * dtype_table[widened(dtype)].size;
    size_t a = cpu->arrays.count;
    for (size_t other = 0; other < cpu->arrays.count; other++) {
        const struct scratch_array *array = &cpu->arrays.at[other];
        if (array->last_use < now && array->size >= size &&
            (a == cpu->arrays.count || array->size < cpu->arrays.at[a].size))
            a = other;
    }
    if (a == cpu->arrays.count) {
        VEC_PUSH(&cpu->arrays, (struct scratch_array){cpu->scratch_size, size, 0});
        cpu->scratch_size += round_up(size, CACHE_LINE) + CACHE_LINE;
    }
    cpu->arrays.at[a].last_use = last_use;
    return printer_format(p, "(%s *)(scratch + %zu)", type, cpu->arrays.at[a].offset);
}

const char *cpu_allocate(struct printer *p, const char *type, const tsr_coords *shape,
                         tsr_dtype dtype) {
    return allocate(p, type, shape, dtype, 0, INT_MAX);
}

void cpu_declare(struct printer *p, const struct tile_node *node) {
    const char *type = stored_type(node->type.dtype);
    const struct tile_node *alias = p->placements[node->id].alias;
    const struct node_plan *plan = plan_of(p, node);
    printer_line(p, "%s *v%d = %s;", type, node->id,
                 alias        ? printer_format(p, "v%d", alias->id)
                 : plan->nest ? allocate(p, type, &node->type.shape, node->type.dtype, plan->time,
                                         plan->last_use)
                              : cpu_allocate(p, type, &node->type.shape, node->type.dtype));
}

const char *cpu_element(struct printer *p, const struct tile_node *node,
                        const struct position *at) {
    if (plan_of(p, node)->window)
        return printer_decode(p, tile_memory(node), window_element(p, node, at));
    return printer_format(p, "v%d[%s]", node->id, printer_offset(p, &node->type.shape, at));
}

static void swap(struct printer *p, const struct tile_node *to, const struct tile_node *from) {
    printer_line(p, "{ void *old = v%d; v%d = v%d; v%d = old; }", to->id, to->id, from->id,
                 from->id);
}

/* ---- Statements ---- */

static int open_loops(struct printer *p, const struct tile_node *node, struct position *at) {
    const tsr_coords *shape = tile_written(node) ? tile_moved_shape(node) : &node->type.shape;
    return cpu_open_shape(p, shape, node->op != TILE_SCATTER, at);
}

static void print_copy(struct printer *p, const struct tile_node *node) {
    const struct window *window = plan_of(p, node)->window;
    struct position at;
    if (window) window_open(p, window);
    int loops = open_loops(p, node, &at);
    const char *x = window ? cpu_element(p, node, &at) : printer_read(p, node, &at);
    printer_line(p, "%s = %s;", cpu_element(p, tile_extra(node), &at), x);
    printer_close(p, loops);
}

static bool statement(struct printer *p, const struct tile_node *node) {
    const struct node_plan *plan = plan_of(p, node);
    if (plan->before) cpu_print_nest(p, plan->before);
    if (plan->nest || cpu_is_read_by_gemm(node)) return true;
    switch (node->op) {
    case TILE_LOAD:
    case TILE_GATHER:
        if (node->op == TILE_LOAD) printer_prefetch(p, node, CACHE_LINE, "0", "1");
        if (plan->window && plan->window->node == node) window_open(p, plan->window);
        return plan->window;
    case TILE_STORE:
        if (plan->window) window_open(p, plan->window), window_close(p, plan->window);
        return plan->window;
    case TILE_MAP:
        if (cpu_is_division(node)) cpu_print_division(p, node);
        return cpu_is_division(node);
    case TILE_SHARED:
        cpu_declare(p, node);
        if (node->needs_zeros) cpu_fill(p, node, "0");
        return true;
    case TILE_COPY:
        print_copy(p, node);
        return true;
    case TILE_REDUCE:
        cpu_print_reduce(p, node);
        return true;
    case TILE_SCAN:
        cpu_print_scan(p, node);
        return true;
    case TILE_MMA:
        cpu_print_mma(p, node);
        return true;
    case TILE_ASSERT:
        printer_line(p, "if (!v%d) return %d;", node->operands.at[0]->id, node->id);
        return true;
    default:
        return node->op == TILE_BARRIER;
    }
}

static const struct dialect dialect = {"",         true, cpu_declare, cpu_element,
                                       open_loops, swap, statement};

/* ---- The source ---- */

/* Estimates the work of a body, in elementwise operations. A loop whose bounds are not constants is
 * taken to be short, since `run` also allows for the sizes of the tensors. */
static double work_of(const struct tile_body *body) {
    enum { PRODUCTS_PER_OPERATION = 8, UNKNOWN_ITERATIONS = 8 };
    double total = 0;
    VEC_EACH(each, &body->nodes) {
        const struct tile_node *node = *each;
        struct tile_node *const *x = node->operands.at;
        double work = node->type.kind == TYPE_VALUE ? (double)shape_elements(&node->type.shape) : 1;
        if (node->op == TILE_MMA) work *= (double)x[0]->type.shape.at[1] / PRODUCTS_PER_OPERATION;
        work += work_of(&node->bodies[0]) + work_of(&node->bodies[1]);
        if (node->op == TILE_FOR) {
            bool is_fixed = x[FOR_START]->op == TILE_CONSTANT && x[FOR_STOP]->op == TILE_CONSTANT &&
                            x[FOR_STEP]->op == TILE_CONSTANT && x[FOR_STEP]->integer;
            work *= is_fixed
                        ? fmax(0, ((double)x[FOR_STOP]->integer - (double)x[FOR_START]->integer) /
                                      (double)x[FOR_STEP]->integer)
                        : UNKNOWN_ITERATIONS;
        }
        total += work;
    }
    return fmin(total, INT32_MAX);
}

/* Bools in memory are bytes of any value. In a block they are C's own, which the compiler keeps in
 * masks. */
static void print_grid(struct printer *p, size_t number) {
    printer_open(p,
                 "static int grid%zu(const word *frame, char *scratch, i64 first, i64 last, "
                 "const struct host *host)",
                 number);
    printer_arguments(p);
    printer_line(p, "const bool prefetches = host->prefetches;");
    VEC_EACH(window, &cpu_of(p)->windows)
        window_declare(p, *window);
    printer_open(p, "for (i64 block = first; block < last; block++)");
    printer_line(p, "typedef _Bool bool;");
    printer_block(p, p->kernel->grids.at[number], "block");
    printer_close(p, 1);
    printer_line(p, "return 0;");
    printer_close(p, 1);
}

/* Two of gcc's passes would turn a choice that follows another, as in a clip, into branches that it
 * cannot vectorise. Peeling keeps totals of several vectors in registers. In older releases the
 * pragma would drop the other options. */
static const char opening[] =
    "#if __GNUC__ >= 12 && !defined __clang__\n"
    "#pragma GCC optimize(\"no-tree-pre\", \"no-thread-jumps\", \"peel-loops\")\n"
    "#endif\n"
    "#define IS_GENERATED";

char *cpu_print(const tsr_tile_kernel *kernel, const struct specialization *specialization,
                int stage, int arch, tsr_tile_error *error) {
    (void)stage, (void)arch;
    struct cpu_printer state = {0};
    struct printer *p = &state.printer;
    printer_start(p, &dialect, kernel, specialization, error);
    cpu_plan(p);
    printer_line(p, "%s", opening);
    printer_prelude(p, "cpu.h");
    printer_prelude(p, "scalar.h");
    printer_prelude(p, "cpu_tiles.h");
    tile_walk(&kernel->body, cpu_define_mma, p);
    const char *table = "";
    for (size_t g = 0; g < kernel->grids.count; g++) {
        state.scratch_size = state.arrays.count = 0;
        print_grid(p, g);
        table = printer_format(p, "%s{grid%zu, %zu, %d}, ", table, g, state.scratch_size,
                               (int)work_of(kernel->grids.at[g]->bodies));
    }
    printer_line(p, "const struct { void *run; u64 scratch_size; i64 work; } grids[] = {%s};",
                 table);
    cpu_plan_free(p);
    return printer_finish(p);
}
