/* Counts the arithmetic and the memory traffic of a grid of Tile IR, for the roofline.
 *
 * It follows the integer scalars through a sample of the blocks and of each loop's iterations, so
 * work that varies along the grid, as in causal attention, is counted as it is. */
#include <math.h>

#include "compiler/backends/gpu/gpu.h"
#include "tools/lint/lint.h"

enum { MOST_BLOCKS = 2048, MOST_ITERATIONS = 16, SAMPLED_DEPTH = 3 };

struct counter {
    const frame_word *frame;
    struct work work;
    struct fact {
        bool is_known;
        int64_t value;
        double read, written; /* of a tensor, in elements */
    } * facts;                /* by id */
};

static void count_body(struct counter *c, const struct tile_body *body, double times);

static void set(struct counter *c, const struct tile_node *node, int64_t value) {
    c->facts[node->id] = (struct fact){.is_known = true, .value = value};
}

static void follow_scalar(struct counter *c, const struct tile_node *node) {
    bool is_leaf = node->op == TILE_CONSTANT || node->op == TILE_SCALAR ||
                   node->op == TILE_EXTENT || node->op == TILE_ORIGIN;
    bool is_known = node->op == TILE_CONVERT ||
                    (node->op == TILE_MAP && tile_functions[node->function].flags & ON_HOST);
    int64_t x[3] = {0};
    for (size_t o = 0; is_known && o < node->operands.count; o++) {
        is_known = c->facts[node->operands.at[o]->id].is_known;
        x[o] = c->facts[node->operands.at[o]->id].value;
    }
    c->facts[node->id].is_known = false;
    if (is_leaf || is_known) set(c, node, frame_compute(node, x, c->frame));
}

static void count_loop(struct counter *c, const struct tile_node *loop, double times) {
    const struct tile_node *index = loop->bodies->arguments.at[0];
    double x[FOR_CARRIED];
    for (int o = 0; o < FOR_CARRIED; o++) {
        const struct fact *fact = &c->facts[loop->operands.at[o]->id];
        x[o] = (double)fact->value;
        if (fact->is_known) continue;
        c->work.depends_on_data = true;
        c->facts[index->id].is_known = false;
        count_body(c, loop->bodies, times);
        return;
    }
    double trips = x[FOR_STEP] != 0 ? ceil((x[FOR_STOP] - x[FOR_START]) / x[FOR_STEP]) : 0;
    double samples = fmin(trips, tile_nesting(loop->bodies) > SAMPLED_DEPTH ? 1 : MOST_ITERATIONS);
    for (int s = 0; s < samples; s++) {
        set(c, index, (int64_t)(x[FOR_START] + floor((s + 0.5) * trips / samples) * x[FOR_STEP]));
        count_body(c, loop->bodies, times * trips / samples);
    }
}

static void count_branch(struct counter *c, const struct tile_node *branch, double times) {
    struct fact condition = c->facts[branch->operands.at[0]->id];
    c->work.depends_on_data |= !condition.is_known;
    for (int b = 0; b < 2; b++)
        if (!condition.is_known || b == !condition.value)
            count_body(c, &branch->bodies[b], condition.is_known ? times : times / 2);
}

static void count_node(struct counter *c, const struct tile_node *node, double times) {
    if (node->op == TILE_FOR) {
        count_loop(c, node, times);
    } else if (node->op == TILE_IF) {
        count_branch(c, node, times);
    } else if (tile_ops[node->op].flags & OP_INDEXES) {
        struct fact *memory = &c->facts[tile_memory(node)->id];
        double elements = times * (double)shape_elements(tile_moved_shape(node));
        bool writes = tile_written(node) == tile_memory(node);
        if (writes) memory->written += elements;
        if (!writes || node->function) memory->read += elements;
    } else if (node->op == TILE_MMA) {
        tsr_gpu_info any_nvidia = gpu_described(TSR_PROCESSOR_CUDA, HOPPER);
        *(product_suits_tensor_cores(&any_nvidia, node) ? &c->work.tensor_flops
                                                        : &c->work.other_flops) +=
            2 * times * (double)shape_elements(&node->type.shape) *
            (double)node->operands.at[0]->type.shape.at[1];
    } else if (node->type.kind == TYPE_VALUE && dtype_is_real(node->type.dtype)) {
        const struct tile_node *x = node->op == TILE_REDUCE ? node->operands.at[0] : node;
        if (node->function) c->work.other_flops += times * (double)shape_elements(&x->type.shape);
    } else if (node->type.kind == TYPE_VALUE && !tile_dims(node)) {
        follow_scalar(c, node);
    }
}

static void count_body(struct counter *c, const struct tile_body *body, double times) {
    VEC_EACH(node, &body->nodes)
        count_node(c, *node, times);
}

struct work count_work(const tsr_tile_kernel *kernel, const struct tile_node *grid,
                       frame_word *frame) {
    struct counter c = {frame, .facts = NEW_ARRAY(struct fact, (size_t)kernel->id_count)};
    int64_t blocks = frame_count_blocks(kernel, grid, frame), samples = min64(blocks, MOST_BLOCKS);
    for (struct tile_node *const *node = kernel->body.nodes.at; *node != grid; node++)
        count_node(&c, *node, (double)blocks);
    for (int64_t s = 0; s < samples; s++) {
        /* Multiples of the golden ratio are spread evenly along every axis. */
        double place = fmod((double)s * 0.6180339887498949, 1);
        int64_t block = samples == blocks ? s : (int64_t)(place * (double)blocks);
        for (int a = grid->steps.count - 1; a >= 0; a--) {
            int64_t count = frame[kernel->word_count + a].integer;
            set(&c, grid->bodies->arguments.at[a], block % count * grid->steps.at[a]);
            block /= count;
        }
        count_body(&c, grid->bodies, (double)blocks / (double)samples);
    }
    /* Caches are taken to serve every access to an element but the first. */
    VEC_EACH(tensor, &kernel->tensors) {
        const struct fact *fact = &c.facts[(*tensor)->id];
        double elements = 1;
        for (int d = 0; d < tile_dims(*tensor); d++)
            elements *= (double)frame[frame_extent(*tensor, d)].integer;
        c.work.bytes += (fmin(fact->read, elements) + fmin(fact->written, elements)) *
                        (double)dtype_table[(*tensor)->type.dtype].size;
    }
    free(c.facts);
    return c.work;
}
