/* See operator.h. An operator is loaded at once, because loading waits for the whole GPU, which a
 * node that folds between calls of NCCL must not do. */
#include "data/instances/operator.h"

bool operator_is_loadable(const struct memory *memory, struct error *why) {
    const struct backend *backend = memory->gpu->backend;
    if (!backend->kernels)
        error_format(why, TSR_ERROR_GPU, "%s", memory->gpu->why_no_kernels);
    else if (!backend->compiler || !backend->kernels->load_operator)
        error_format(why, TSR_ERROR_GPU, "%s cannot compile operators", backend->name);
    else
        return !backend->compiler->load(memory->gpu->info.driver_version, why);
    return false;
}

struct loading_node {
    struct node node;
    tsr_op op;
    int size;
    const void *image;
    struct error *error;
};

static bool run_load(struct node *node, struct queue *queue) {
    const struct loading_node *self = (struct loading_node *)node;
    if (graph_failed(node->graph)) return true;
    graph_drain_gpu(node->graph);
    queue->device->backend->kernels->load_operator(queue->device, self->op, self->size, self->image,
                                                   self->error);
    return true;
}

/* Replicas may fold on either processor, so the compiler must not fuse what the host does not. */
tsr_status operator_load(struct memory *memory, tsr_op op, const struct user_op *user_op,
                         const char *source, struct error *error) {
    const struct backend *backend = memory->gpu->backend;
    char *text = backend->kernels->operator_source(source, user_op->size);
    struct jit_source job = {.name = user_op->name,
                             .text = text,
                             .options = backend->compiler->no_contraction,
                             .arch = memory->gpu->info.arch,
                             .device = memory->gpu};
    struct blob image;
    bool compiled;
    tsr_status status = jit_build(backend->compiler, &job, &image, &compiled, error);
    free(text);
    if (compiled) counter_add(&memory->counters->compilations, 1);
    if (status) return status;

    error->status = TSR_OK;
    struct loading_node *node = NODE_NEW(memory->graph, struct loading_node, NODE_KERNEL, run_load);
    node->op = op;
    node->size = user_op->size;
    node->image = image.data;
    node->error = error;
    graph_wait(memory->graph, node_submit(memory->graph));
    free(image.data);
    return error->status;
}
