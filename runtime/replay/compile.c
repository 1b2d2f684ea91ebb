/* Compiles one period of a loop into a schedule: finds what each recorded node waits for, and gives
 * each a worker.
 *
 * A node's uses say which boxes of which instances it reads and writes (see dependences.h). Two
 * iterations are gone through, and the second one's nodes find their predecessors among both. Where
 * many nodes wait for the same many others, as after a launch that reads all of an array, one
 * operation with no node waits for those, and the rest wait for it. On many workers such joins
 * form a tree. */
#include "runtime/replay/recording.h"

/* A node costs about this much more in the graph. But there idle workers take the nodes of busy
 * ones, which is taken to save one part in so many. */
enum { GRAPH_NODE_NS = 400, STEALING_GAIN = 20 };

/* Views that are made ahead save time only while they stay in a core's cache. */
enum { VIEW_BYTES_A_WORKER = 128 << 10 };

/* A node with this many views repays a schedule by those alone. */
enum { LEAST_VIEWS = 4 };

_Static_assert((int)MOST_STARTED_TOGETHER <= MOST_SENT_TOGETHER, "all can be sent together");

enum { MOST_NODES = 1 << 17, NO_WORKER_YET = -1 };

/* Nodes are known by their position, counted from the start of the first iteration. */
typedef VEC(uint32_t) position_list;

struct known_use {
    struct box_entry entry;
    const struct box_use *use;
    struct box_index *index; /* of its instance's uses */
    entry_list conflicts;
    position_list users;
};

struct compiler {
    struct step_desc desc;
    int workers; /* 0 if there are to be no joins */
    VEC(struct source_node {
        const struct store_recording *stores;
        const struct recorded_node *recorded;
        tsr_site site; /* of its launch; the model has that of the last replay */
        int call;
        size_t args_at;
        uint32_t op;
    }) nodes;
    struct table uses, indexes, joins;
    struct index_counts index_counts;
    position_list found, waits;
    size_t *view_bytes; /* for each worker; NULL if no views are made */
};

static struct digest key_of_address(const void *address) {
    return digest_add(DIGEST_EMPTY, (uintptr_t)address);
}

/* ---- Whether to compile ---- */

struct estimate {
    int64_t *load; /* ns, for each worker */
    int64_t nodes, views;
    bool has_inline, is_spread;
    const struct node *last_task;
};

/* Returns false if a schedule cannot have the node. It takes no heed of priorities. */
static bool add_to_estimate(struct estimate *estimate, const struct store_recording *stores,
                            const struct recorded_node *recorded) {
    const struct node *node = recorded_node_model(stores, recorded)->node;
    const struct task_node *task = recorded_task(stores, recorded);
    estimate->nodes++;
    estimate->has_inline |= node->kind == NODE_INLINE;
    if (node->kind == NODE_INLINE) return true;
    if (node->kind != NODE_TASK || !node->brief || !task) return false;
    if (estimate->last_task && estimate->last_task->priority != node->priority) return false;
    estimate->last_task = node;
    estimate->views += (int64_t)task->count * task->access_count;
    estimate->is_spread |= node->worker != 0;
    estimate->load[node->worker] +=
        task->count * atomic_load(&cost_of(task->variant, task->point_bytes)->ns);
    return true;
}

/* If all tasks run on the program's thread, with nothing between them, a schedule saves only the
 * making of their views. */
static bool is_worthwhile(const tsr_runtime *rt, const struct loop_call *calls, int period) {
    struct estimate estimate = {NEW_ARRAY(int64_t, (size_t)rt->workers), .nodes = 0};
    bool is_possible = true;
    for (int c = 0; is_possible && c < period; c++) {
        const struct store_recording *stores = &calls[c].recording->stores;
        VEC_EACH(recorded, &stores->nodes)
            is_possible &= add_to_estimate(&estimate, stores, recorded);
    }
    int64_t most = 0, total = 0;
    for (int w = 0; w < rt->workers; w++) {
        most = max64(most, estimate.load[w]);
        total += estimate.load[w];
    }
    free(estimate.load);
    if (rt->workers > 1) most += most / STEALING_GAIN;
    return is_possible && estimate.nodes && estimate.nodes <= MOST_NODES &&
           (estimate.has_inline || estimate.is_spread ||
            estimate.views >= LEAST_VIEWS * estimate.nodes) &&
           most <= total / rt->workers + estimate.nodes * GRAPH_NODE_NS;
}

/* ---- Nodes ---- */

static void list_nodes(struct compiler *compiler, struct loop_call *call) {
    const struct recording *recording = call->recording;
    const struct store_recording *stores = &recording->stores;
    size_t n = 0;
    call->args_at = compiler->desc.args_size;
    VEC_EACH(part, &recording->parts) {
        size_t args_size = 0;
        for (; n < part->end; n++) {
            const struct task_node *task = recorded_task(stores, &stores->nodes.at[n]);
            if (task) args_size = task->args_size;
            tsr_site site = task && recording->is_step ? task->site : call->site;
            VEC_PUSH(&compiler->nodes,
                     (struct source_node){stores, &stores->nodes.at[n], site, call->slot,
                                          compiler->desc.args_size, 0});
        }
        compiler->desc.args_size += loop_args_room(args_size);
    }
    call->args_size = compiler->desc.args_size - call->args_at;
}

/* Timing every worker's tasks in the same iterations delays the fewest. */
static void prepare_task(struct node *node, const void *args, uint64_t iteration) {
    struct task_node *task = (struct task_node *)node;
    if (task->args_size) task->args = args;
    task->timed = (uint32_t)iteration * 0x9e3779b9U < UINT32_MAX / 32;
}

/* The views are made by the worker, and only once a replay has shown that the instances exist. */
static void prepare_task_with_views(struct node *node, const void *args, uint64_t iteration) {
    struct task_node *task = (struct task_node *)node;
    prepare_task(node, args, iteration);
    if (task->views) return;
    size_t size = round_up(task->args_at + task->args_size, CACHE_LINE);
    task_node_list_views(task, (tsr_view *)((char *)task + size));
}

/* Returns the bytes for a task's views, or 0 if it is to make them as it runs. */
static size_t take_room_for_views(struct compiler *compiler, const struct task_node *task) {
    size_t size = (size_t)task->count * task->access_count * sizeof(tsr_view);
    if (!compiler->view_bytes) return 0;
    size_t *used = &compiler->view_bytes[task->node.worker];
    if (*used + size > VIEW_BYTES_A_WORKER) return 0;
    *used += size;
    return size;
}

/* ---- Dependences ---- */

/* An instance is only told apart from others by its address here, so it may be gone. */
static struct known_use *know_use(struct compiler *compiler, const struct box_use *use) {
    struct known_use *known = table_find(&compiler->uses, key_of_address(use));
    if (known) return known;
    struct box_index *index = table_find(&compiler->indexes, key_of_address(use->owner));
    if (!index) {
        *(index = NEW(struct box_index)) = box_index_empty(TSR_MAX_DIMS, &compiler->index_counts);
        table_insert(&compiler->indexes, key_of_address(use->owner), index);
    }
    *(known = NEW(struct known_use)) =
        (struct known_use){{use->entry.box, NULL}, use, .index = index};
    box_index_insert(index, &known->entry);
    table_insert(&compiler->uses, key_of_address(use), known);
    return known;
}

static void find_conflicts(struct known_use *known) {
    if (known->conflicts.at) return;
    box_index_find(known->index, &known->entry.box, &known->conflicts);
    size_t kept = 0;
    VEC_EACH(other, &known->conflicts)
        if (known->use->writes || ((struct known_use *)*other)->use->writes)
            known->conflicts.at[kept++] = *other;
    known->conflicts.count = kept;
}

static struct step_wait wait_for(const struct compiler *compiler, uint32_t position) {
    size_t count = compiler->nodes.count;
    return (struct step_wait){(uint32_t)(position % count), position < count};
}

/* Until all operations exist, a wait names a node, or with this bit an operation. */
enum { IS_OP = 1 << 30 };

static uint32_t add_op(struct compiler *compiler, struct step_op_desc op,
                       const position_list *waits) {
    struct step_desc *desc = &compiler->desc;
    op.first_wait = desc->waits.count;
    VEC_EACH(position, waits)
        VEC_PUSH(&desc->waits, *position & IS_OP ? (struct step_wait){*position, 0}
                                                 : wait_for(compiler, *position));
    op.end_wait = desc->waits.count;
    VEC_PUSH(&desc->ops, op);
    return (uint32_t)desc->ops.count - 1;
}

static int compare_positions(const void *a, const void *b) {
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;
    return (x < y) - (x > y);
}

/* The operation that waits for these. Joins of the same predecessors are one. */
static uint32_t join_of(struct compiler *compiler, position_list waits, int call) {
    struct digest key = digest_bytes(DIGEST_EMPTY, waits.at, waits.count * sizeof *waits.at);
    uint32_t *join = table_find(&compiler->joins, key);
    if (!join) {
        *(join = NEW(uint32_t)) = add_op(
            compiler, (struct step_op_desc){.call = call, .worker = NO_WORKER_YET, .recipient = -1},
            &waits);
        table_insert(&compiler->joins, key, join);
    }
    return *join | IS_OP;
}

/* Replaces predecessors by joins of neighbouring ones, until no join reads more than a few workers'
 * cache lines. */
static void join_in_groups(struct compiler *compiler, position_list *found, int call) {
    enum { FAN_IN = 8 };
    if (compiler->workers > FAN_IN)
        qsort(found->at, found->count, sizeof *found->at, compare_positions);
    for (size_t workers = (size_t)compiler->workers; workers > FAN_IN && found->count > FAN_IN;
         workers = found->count) {
        size_t size = (found->count + workers - 1) / workers * FAN_IN, groups = 0;
        for (size_t first = 0; first < found->count; first += size) {
            size_t left = found->count - first;
            found->at[groups++] = join_of(
                compiler, (position_list){found->at + first, .count = left < size ? left : size},
                call);
        }
        found->count = groups;
    }
}

/* Moves the predecessors that have been found to the node's waits, through a join if they are many.
 */
static void take_found(struct compiler *compiler, int call) {
    position_list *found = &compiler->found;
    if (found->count < JOIN_FROM || !compiler->workers) {
        VEC_EACH(position, found)
            VEC_PUSH(&compiler->waits, *position);
    } else {
        join_in_groups(compiler, found, call);
        VEC_PUSH(&compiler->waits, join_of(compiler, *found, call));
    }
    found->count = 0;
}

/* A writer follows the use's last writer, which has followed all that came before it. */
static void find_predecessors(struct compiler *compiler, struct known_use *known, int call) {
    find_conflicts(known);
    uint32_t since = known->use->writes ? known->users.at[known->users.count - 1] : 0;
    for (int writers = 0; writers < 2; writers++) {
        VEC_EACH(each, &known->conflicts) {
            const struct known_use *other = *each;
            if (other->use->writes != writers) continue;
            for (size_t u = other->users.count; u-- > 0 && other->users.at[u] >= since;) {
                VEC_PUSH(&compiler->found, other->users.at[u]);
                if (writers) break;
            }
        }
        take_found(compiler, call);
    }
}

/* The latest comes first, since it is the likeliest not to have ended. An operation follows its own
 * last iteration anyway. */
static void tidy_waits(position_list *waits, uint32_t own) {
    if (waits->count) qsort(waits->at, waits->count, sizeof *waits->at, compare_positions);
    size_t kept = 0;
    VEC_EACH(position, waits)
        if (*position != own && (!kept || waits->at[kept - 1] != *position))
            waits->at[kept++] = *position;
    waits->count = kept;
}

static void add_node_op(struct compiler *compiler, struct source_node *source) {
    const struct recorded_node *recorded = source->recorded;
    const struct node_model *model = recorded_node_model(source->stores, recorded);
    compiler->waits.count = 0;
    for (size_t u = recorded->first; u < recorded->end; u++)
        find_predecessors(compiler, know_use(compiler, source->stores->uses.at[u]), source->call);
    tidy_waits(&compiler->waits, (uint32_t)(source - compiler->nodes.at));
    const struct task_node *task = recorded_task(source->stores, recorded);
    size_t room = task ? take_room_for_views(compiler, task) : 0;
    bool is_direct = !task && exchange_node_is_direct(model->node);
    source->op = add_op(
        compiler,
        (struct step_op_desc){.model = model,
                              .call = source->call,
                              .worker = task ? model->node->worker : NO_WORKER_YET,
                              .renew = recorded->renew,
                              .prepare = room   ? prepare_task_with_views
                                         : task ? prepare_task
                                                : NULL,
                              .try_node = is_direct ? exchange_node_try : NULL,
                              .recipient = is_direct ? exchange_node_recipient(model->node) : -1,
                              .args_at = source->args_at,
                              .room = room},
        &compiler->waits);
}

static void add_ops(struct compiler *compiler) {
    uint32_t count = (uint32_t)compiler->nodes.count;
    for (uint32_t position = 0; position < 2 * count; position++) {
        struct source_node *source =
            &compiler->nodes.at[position < count ? position : position - count];
        if (position >= count) add_node_op(compiler, source);
        for (size_t u = source->recorded->first; u < source->recorded->end; u++)
            VEC_PUSH(&know_use(compiler, source->stores->uses.at[u])->users, position);
    }
    VEC_EACH(wait, &compiler->desc.waits)
        wait->op = wait->op & IS_OP ? wait->op & ~(uint32_t)IS_OP : compiler->nodes.at[wait->op].op;
}

/* An operation that is not a task goes to the worker of the first task that waits for it in its own
 * call. Any other, such as a send or a branch of a tree, goes to that of its latest predecessor. */
static void assign_workers(struct step_desc *desc) {
    struct step_op_desc *ops = desc->ops.at;
    int *wanted_by = NEW_ARRAY(int, desc->ops.count); /* 1 more than the worker; or 0 */
    for (size_t o = desc->ops.count; o-- > 0;) {
        bool is_task = ops[o].worker != NO_WORKER_YET;
        if (!is_task) ops[o].worker = wanted_by[o] - 1;
        for (size_t w = ops[o].first_wait; is_task && w < ops[o].end_wait; w++) {
            struct step_wait wait = desc->waits.at[w];
            if (!wait.lag && ops[wait.op].call == ops[o].call)
                wanted_by[wait.op] = ops[o].worker + 1;
        }
    }
    VEC_EACH(op, &desc->ops) {
        for (size_t w = op->first_wait; op->worker == NO_WORKER_YET && w < op->end_wait; w++)
            op->worker = ops[desc->waits.at[w].op].worker;
        if (op->worker == NO_WORKER_YET) op->worker = 0;
    }
    free(wanted_by);
}

/* ---- The whole ---- */

static void known_use_drop(void *unused, void *object) {
    (void)unused;
    struct known_use *known = object;
    free((void *)known->conflicts.at);
    VEC_FREE(&known->users);
    free(known);
}

static void index_drop(void *unused, void *index) {
    (void)unused;
    box_index_clear(index, NULL);
    free(index);
}

static void compiler_free(struct compiler *compiler) {
    table_clear(&compiler->indexes, index_drop, NULL);
    table_clear(&compiler->uses, known_use_drop, NULL);
    table_clear(&compiler->joins, table_free_value, NULL);
    VEC_FREE(&compiler->desc.ops);
    VEC_FREE(&compiler->desc.waits);
    VEC_FREE(&compiler->nodes);
    VEC_FREE(&compiler->found);
    VEC_FREE(&compiler->waits);
    free(compiler->view_bytes);
}

static void compile_calls(struct compiler *compiler, struct loop_call *calls, int period) {
    for (int c = 0; c < period; c++) {
        list_nodes(compiler, &calls[c]);
        compiler->desc.period += calls[c].slot != NO_NODES;
    }
    add_ops(compiler);
}

struct step_desc loop_find_waits(struct loop_call *calls, int period) {
    struct compiler compiler = {.workers = 0};
    compile_calls(&compiler, calls, period);
    struct step_desc desc = compiler.desc;
    compiler.desc = (struct step_desc){0};
    compiler_free(&compiler);
    return desc;
}

struct step_schedule *loop_compile(tsr_runtime *rt, struct loop_call *calls, int period) {
    struct compiler compiler = {.workers = rt->workers, .desc.start_together = exchange_nodes_send};
    if (!is_worthwhile(rt, calls, period)) return NULL;
    compiler.view_bytes = NEW_ARRAY(size_t, (size_t)rt->workers);
    compile_calls(&compiler, calls, period);
    assign_workers(&compiler.desc);

    struct step_schedule *schedule = step_schedule_create(rt->graph, &compiler.desc);
    VEC_EACH(source, &compiler.nodes) {
        if (!recorded_task(source->stores, source->recorded)) continue;
        struct task_node *task = (struct task_node *)step_schedule_node(schedule, source->op);
        task_node_relocate(task);
        task->site = source->site;
        task->sampled = task->divisible = false;
    }
    compiler_free(&compiler);
    rt->counters.compiled_steps++;
    return schedule;
}
