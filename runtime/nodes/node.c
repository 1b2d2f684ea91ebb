/* Begins a task's node in the graph. After the node come its operands, a single task's boxes, and
 * small arguments. */
#include "runtime/nodes/node.h"
#include "runtime/tuning/tuning.h"

enum { TRACED_POINTS = 256, SAMPLED_NODES = 8, MOST_SAMPLED_KEYS = 4096 };

/* Most faults come in a task's first runs, and most of those in its first launch. */
static void trace_if_new(const struct task_node *node, const tsr_task *task) {
    const tsr_runtime *rt = task->handle.rt;
    bool is_new = task->points < TRACED_POINTS;
    bool is_first_launch = task->points == (node->domain ? node->points - node->domain->points : 0);
    if (is_new || rt->settings.check) node_trace(rt->graph, is_new && is_first_launch);
}

/* A sample on the GPU has to be waited for, so there each set of operands is sampled only once. */
bool task_node_plan_sample(const struct task_node *node, uint64_t reads, uint64_t key) {
    struct variant *variant = node->variant;
    bool on_gpu = variant_place(variant) == PLACE_GPU;
    struct digest entry = digest_add(DIGEST_EMPTY, on_gpu ? reads : key);
    int *count = table_find(&variant->sample_counts, entry);
    if (!count && !variant->task->is_checked && variant->sample_counts.count < MOST_SAMPLED_KEYS &&
        strncmp(variant->task->name, "tsr_", strlen("tsr_")) != 0)
        table_insert(&variant->sample_counts, entry, count = NEW(int));
    if (count && *count < (on_gpu ? 1 : SAMPLED_NODES)) {
        ++*count;
        return true;
    }
    *sampled_key_slot(variant, key) = key;
    return false;
}

struct task_node *task_node_create(const struct task_node *draft, const tsr_launch_desc *desc,
                                   enum length length, int worker) {
    const tsr_task *task = draft->variant->task;
    struct graph *graph = task->handle.rt->graph;
    bool on_gpu = variant_place(draft->variant) == PLACE_GPU;
    size_t box_bytes = draft->domain ? 0 : draft->operand_count * sizeof(struct box);
    size_t args_at = draft->args_at + box_bytes;
    struct task_node *node = node_create(
        graph,
        on_gpu          ? NODE_KERNEL
        : task->effects ? NODE_EFFECT
                        : NODE_TASK,
        task_node_run, args_at + (desc->args.size <= ARGS_IN_NODE ? desc->args.size : 0));
    memcpy(&node->node + 1, &draft->node + 1, draft->args_at - sizeof node->node);
    if (box_bytes) node->boxes = memcpy((char *)node + draft->args_at, draft->boxes, box_bytes);
    node->args_at = (uint32_t)args_at;
    node->node.brief = length != LENGTH_LONG;
    node->node.worker = (uint16_t)worker;
    node->node.priority = desc->priority;
    task_node_renew(node, desc);
    if (length == LENGTH_TINY && desc->priority >= 0) node_set_tiny(graph, true);
    if (on_gpu && !task->effects && !node->sampled && !node->ragged && node->count == 1)
        node_allow_capture(graph, task_node_sign, (size_t)node->point_bytes);
    if (on_gpu) trace_if_new(node, task);
    return node;
}

void task_node_skip(struct task_node *node, int points) {
    node->node.brief = false;
    node_set_tiny(node->node.graph, false);
    node->points += points;
    node->boxes += (size_t)points * node->operand_count;
    node->count -= points;
}
