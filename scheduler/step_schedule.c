/* Lays out a compiled step in memory. step_run.c runs it. */
#include "scheduler/step_private.h"

/* The program may be this many calls ahead of the slowest worker, or twice as many as there are
 * workers. It looks at every worker's progress about twice in that many calls. */
enum { LEAST_WINDOW = 32 };

/* A worker looks this many operations ahead, or if need be to the end of a call. */
enum { LOOKAHEAD = 16 };

/* A core fetches ahead of what it reads. Without gaps it would keep taking the lines that the next
 * worker writes. */
enum { GAP_OPS = 8, GAP_BYTES_AN_OP = 512 };

static size_t node_size(const struct step_op_desc *op) {
    return op->model ? round_up(op->model->size, CACHE_LINE) + round_up(op->room, CACHE_LINE) : 0;
}

static size_t copies_of(const struct step_schedule *schedule, const struct step_op_desc *op) {
    return op->renew ? schedule->depth_mask + 1 : 1;
}

/* Each worker's operations lie together, in program order, and a gap follows them. */
static void make_lists(struct step_schedule *schedule, const struct step_desc *desc) {
    int workers = schedule->graph->setup.workers;
    uint32_t *counts = NEW_ARRAY(uint32_t, (size_t)workers);
    VEC_EACH(op, &desc->ops)
        counts[op->worker]++;
    for (int core = 0; core < workers; core++)
        schedule->list_count += !core || counts[core];
    schedule->lists = memory_lines((size_t)schedule->list_count * sizeof *schedule->lists);
    schedule->op_count = desc->ops.count + GAP_OPS * (size_t)(schedule->list_count - 1);
    schedule->ops = memory_lines(schedule->op_count * sizeof *schedule->ops);

    struct op_list **list_of = NEW_ARRAY(struct op_list *, (size_t)workers);
    struct op_list *list = schedule->lists;
    for (size_t core = 0, first = 0; core < (size_t)workers; core++) {
        if (core && !counts[core]) continue;
        *(list_of[core] = list++) =
            (struct op_list){schedule, (int)core, .ops = schedule->ops + first};
        first += counts[core] + GAP_OPS;
    }
    schedule->in_order = NEW_ARRAY(struct op *, desc->ops.count);
    for (size_t o = 0; o < desc->ops.count; o++) {
        list = list_of[desc->ops.at[o].worker];
        schedule->in_order[o] = &list->ops[list->count++];
    }
    free((void *)list_of);
    free(counts);
}

static void choose_lookahead(struct op_list *list) {
    uint32_t most = LOOKAHEAD;
    for (uint32_t first = 0, end = 0; first < list->count; first = end) {
        while (end < list->count && list->ops[end].call == list->ops[first].call)
            end++;
        if (end - first > most) most = end - first;
    }
    list->lookahead = most < list->count ? most : list->count;
}

/* An operation's waits on its own worker come first, since they cost nothing to test. */
static struct op_wait *add_waits(struct op_wait *waits, const struct step_schedule *schedule,
                                 const struct step_desc *desc, const struct step_op_desc *op) {
    for (int is_remote = 0; is_remote < 2; is_remote++)
        for (size_t w = op->first_wait; w < op->end_wait; w++) {
            struct step_wait wait = desc->waits.at[w];
            if ((desc->ops.at[wait.op].worker != op->worker) == is_remote)
                *waits++ = (struct op_wait){&schedule->in_order[wait.op]->ended, wait.lag};
        }
    return waits;
}

/* Whether the next send to the same rank is of the same call, and follows nothing from here on. */
static bool has_companion(const struct step_desc *desc, const struct step_op_desc *op) {
    const struct step_op_desc *next = op + 1, *end = desc->ops.at + desc->ops.count;
    if (op->recipient < 0) return false;
    for (; next < end && next->call == op->call && next < op + LOOKAHEAD; next++) {
        if (next->recipient != op->recipient || next->worker != op->worker) continue;
        for (size_t w = next->first_wait; w < next->end_wait; w++)
            if (!desc->waits.at[w].lag && desc->ops.at + desc->waits.at[w].op >= op) return false;
        return true;
    }
    return false;
}

static void make_ops(struct step_schedule *schedule, const struct step_desc *desc) {
    const struct step_op_desc **descs = NEW_ARRAY(const struct step_op_desc *, schedule->op_count);
    size_t bytes = CACHE_LINE + (schedule->op_count - desc->ops.count) * GAP_BYTES_AN_OP;
    VEC_EACH(op, &desc->ops) {
        descs[schedule->in_order[op - desc->ops.at] - schedule->ops] = op;
        bytes += node_size(op) * copies_of(schedule, op);
    }
    char *nodes = schedule->nodes = memory_lines(bytes);
    struct op_wait *waits = schedule->waits = NEW_ARRAY(struct op_wait, desc->waits.count);
    for (struct op *op = schedule->ops; op < schedule->ops + schedule->op_count; op++) {
        const struct step_op_desc *given = descs[op - schedule->ops];
        if (!given) {
            nodes += GAP_BYTES_AN_OP;
            continue;
        }
        *op =
            (struct op){.call = (uint32_t)given->call,
                        .wait_count = (given->end_wait - given->first_wait) & INT32_MAX / 2,
                        .has_companions = schedule->stride > 1 || has_companion(desc, given),
                        .recipient = given->recipient,
                        .waits = waits,
                        .nodes = given->model ? nodes : NULL,
                        .stride = given->renew ? (uint32_t)node_size(given) : 0,
                        .prepare = given->prepare,
                        .try_node = given->try_node,
                        .args_at = (uint32_t)given->args_at,
                        .end = {.kind = NODE_INLINE, .run = op_note_end, .graph = schedule->graph},
                        .to_end = {.successor = &op->end, .worker = NO_WORKER}};
        waits = add_waits(waits, schedule, desc, given);
        for (size_t c = 0; given->model && c < copies_of(schedule, given); c++) {
            memcpy(nodes, given->model->node, given->model->size);
            ((struct node *)nodes)->graph = schedule->graph;
            nodes += node_size(given);
        }
    }
    free((void *)descs);
}

static void link_list(struct op_list *list, struct op_list *const *list_of) {
    struct op *ops = list->schedule->ops;
    for (const struct op *op = list->ops; op < list->ops + list->count; op++)
        for (const struct op_wait *wait = op->waits; wait < op->waits + op->wait_count; wait++) {
            size_t awaited = (size_t)((const char *)wait->ended - (const char *)ops) / sizeof *op;
            struct op_list *leader = list_of[awaited];
            if (leader == list) continue;
            ops[awaited].is_followed = true;
            size_t known = leader->followers.count;
            if (known && leader->followers.at[known - 1] == list) continue;
            VEC_PUSH(&leader->followers, list);
            VEC_PUSH(&list->leaders, leader);
        }
}

static void link_lists(struct step_schedule *schedule) {
    struct op_list *end = schedule->lists + schedule->list_count;
    struct op_list **list_of = NEW_ARRAY(struct op_list *, schedule->op_count);
    for (struct op_list *list = schedule->lists; list < end; list++)
        for (const struct op *op = list->ops; op < list->ops + list->count; op++)
            list_of[op - schedule->ops] = list;
    for (struct op_list *list = schedule->lists; list < end; list++)
        link_list(list, list_of);
    free((void *)list_of);
}

static void list_renewals(struct step_schedule *schedule, const struct step_desc *desc) {
    schedule->renewals = NEW_ARRAY(struct renewal, desc->ops.count);
    schedule->first_renewal = NEW_ARRAY(uint32_t, schedule->period + 1);
    uint32_t count = 0;
    size_t o = 0;
    for (int call = 0; call < desc->period; schedule->first_renewal[++call] = count)
        for (; o < desc->ops.count && desc->ops.at[o].call == call; o++)
            if (desc->ops.at[o].renew)
                schedule->renewals[count++] =
                    (struct renewal){desc->ops.at[o].renew, schedule->in_order[o]};
}

/* The least distance in calls from an operation to one of another call that it follows. */
static int choose_stride(const struct step_schedule *schedule, const struct step_desc *desc) {
    int least = (int)min64(desc->period, MOST_STARTED_TOGETHER);
    bool has_messages = false;
    VEC_EACH(op, &desc->ops) {
        has_messages |= op->try_node != NULL;
        for (size_t w = op->first_wait; w < op->end_wait; w++) {
            struct step_wait wait = desc->waits.at[w];
            int distance = (int)wait.lag * desc->period + op->call - desc->ops.at[wait.op].call;
            if (distance && distance < least) least = distance;
        }
    }
    return has_messages && schedule->list_count == 1 ? least : 1;
}

struct step_schedule *step_schedule_create(struct graph *graph, const struct step_desc *desc) {
    struct step_schedule *schedule = memory_lines(sizeof *schedule);
    schedule->graph = graph;
    schedule->program_cpu = -1;
    schedule->period = (uint64_t)desc->period;
    make_lists(schedule, desc);
    schedule->stride = choose_stride(schedule, desc);
    schedule->start_together = desc->start_together;

    schedule->window = (uint64_t)max64(LEAST_WINDOW, 2 * (int64_t)schedule->list_count);
    uint64_t depth = 1;
    while (depth * schedule->period < schedule->window)
        depth *= 2;
    schedule->depth_mask = depth - 1;
    schedule->args_size = desc->args_size;
    schedule->args = memory_lines(depth * desc->args_size + 1);
    make_ops(schedule, desc);
    link_lists(schedule);
    list_renewals(schedule, desc);
    for (struct op_list *list = schedule->lists; list < schedule->lists + schedule->list_count;
         list++) {
        choose_lookahead(list);
        if (list->count) list->retired = list->ops->call;
    }
    return schedule;
}

static void schedule_free(void *object) {
    struct step_schedule *schedule = object;
    for (int l = 0; l < schedule->list_count; l++) {
        free((void *)schedule->lists[l].leaders.at);
        free((void *)schedule->lists[l].followers.at);
    }
    free(schedule->ops);
    free(schedule->lists);
    free((void *)schedule->in_order);
    free(schedule->waits);
    free(schedule->nodes);
    free(schedule->args);
    free(schedule->renewals);
    free(schedule->first_renewal);
    free(schedule);
}

void step_schedule_destroy(struct step_schedule *schedule) {
    struct graph *graph = schedule->graph;
    if (graph->open_run == schedule) step_run_close(graph);
    graph_defer(graph, schedule_free, schedule);
}

struct node *step_schedule_node(const struct step_schedule *schedule, size_t op) {
    return (struct node *)schedule->in_order[op]->nodes;
}
