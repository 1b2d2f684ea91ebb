/* See gpu_step.h. */
#include "runtime/replay/gpu_step.h"

#include "scheduler/sequence.h"

/* Fewer nodes gain nothing from a sequence. A short loop with no call of NCCL is also left to the
 * GPU's thread, which puts many of its iterations in one command graph. */
enum { LEAST_MEMBERS = 4, LEAST_LOOP = 16 };

enum { LONGEST_BACKOFF = 1024 };

/* ---- Stretches ---- */

/* A sequence, and what its members read and write. */
struct stretch {
    struct gpu_sequence *sequence;
    int count;
    VEC(struct box_use *) uses; /* each holds a reference */
};

/* A recorded node, with its operation from loop_find_waits. */
struct step_node {
    const struct store_recording *stores;
    const struct recorded_node *recorded;
    const struct step_op_desc *op;
    tsr_site site; /* of its launch; no file if the model has the right one */
    int member;    /* its place in the stretch that is being made, or -1 */
};

static void add_member(struct stretch *stretch, struct step_node *source,
                       const int_list *distances) {
    const struct task_node *task = recorded_task(source->stores, source->recorded);
    struct node *node = gpu_sequence_add(
        stretch->sequence, &(struct gpu_member){source->op->model, distances->at, distances->count,
                                                source->op->args_at, task ? task->args_at : 0,
                                                task ? task->args_size : 0});
    source->member = stretch->count++;
    if (!task) return;
    struct task_node *copy = (struct task_node *)node;
    task_node_relocate(copy);
    copy->sampled = false;
    if (source->site.file) copy->site = source->site;
}

static void add_uses(struct stretch *stretch, const struct step_node *source, struct table *added) {
    for (size_t u = source->recorded->first; u < source->recorded->end; u++) {
        struct box_use *use = source->stores->uses.at[u];
        struct digest key = digest_add(DIGEST_EMPTY, (uintptr_t)use);
        if (table_find(added, key)) continue;
        table_insert(added, key, use);
        VEC_PUSH(&stretch->uses, use_retain(use));
    }
}

/* Makes a stretch of the sources that are listed. If it `goes_round`, those are all, in order. */
static struct stretch stretch_make(struct graph *graph, const struct step_desc *desc,
                                   struct step_node *sources, const int_list *listed,
                                   bool goes_round) {
    struct stretch stretch = {gpu_sequence_create(graph), .count = 0};
    struct table added = {0};
    int_list distances = {0};
    VEC_EACH(index, listed) {
        struct step_node *source = &sources[*index];
        distances.count = 0;
        for (size_t w = source->op->first_wait; w < source->op->end_wait; w++) {
            struct step_wait wait = desc->waits.at[w];
            if (wait.lag && goes_round)
                VEC_PUSH(&distances, *index + (int)listed->count - (int)wait.op);
            else if (!wait.lag && sources[wait.op].member >= 0)
                VEC_PUSH(&distances, stretch.count - sources[wait.op].member);
        }
        add_member(&stretch, source, &distances);
        add_uses(&stretch, source, &added);
    }
    VEC_EACH(index, listed)
        sources[*index].member = -1;
    VEC_FREE(&distances);
    table_clear(&added, NULL, NULL);
    return stretch;
}

static void stretch_free(struct stretch *stretch) {
    gpu_sequence_destroy(stretch->sequence);
    VEC_EACH(use, &stretch->uses)
        use_release(*use);
    VEC_FREE(&stretch->uses);
}

/* Begins the node, and returns where its arguments go. A submission that comes straight after the
 * last has only that to follow, and takes its place in each use. */
static char *stretch_open(struct graph *graph, const struct stretch *stretch, int first) {
    node_id last = gpu_sequence_open(stretch->sequence, first), own = node_current(graph);
    bool is_next = last && last + 1 == own;
    VEC_EACH(use, &stretch->uses) {
        if (is_next && use_is_settled(*use))
            (*use)->newest = own;
        else
            use_add_node(*use, graph);
    }
    return gpu_sequence_arguments(stretch->sequence);
}

static struct step_node *list_sources(const struct step_desc *desc, const struct loop_call *calls,
                                      int period) {
    struct step_node *sources = NEW_ARRAY(struct step_node, desc->ops.count);
    size_t count = 0;
    for (const struct loop_call *call = calls; call < calls + period; call++) {
        const struct store_recording *stores = &call->recording->stores;
        VEC_EACH(recorded, &stores->nodes) {
            sources[count] =
                (struct step_node){stores, recorded, &desc->ops.at[count], call->site, -1};
            count++;
        }
    }
    return sources;
}

static void desc_free(struct step_desc *desc) {
    VEC_FREE(&desc->ops);
    VEC_FREE(&desc->waits);
}

/* ---- Loops ---- */

struct gpu_loop {
    struct stretch stretch;
    int slot_count;
    int next; /* the slot that is expected */
    /* A submission goes on up to this slot. It moves to where the program keeps interrupting. */
    int anchor;
    int last_opener; /* of the slots other than the anchor */
    int joined;      /* members in the last submission; 0 once that has been judged */
    int skips_left, backoff;

    /* A call's uses are known to exist if it has been replayed since the last retirement. */
    uint64_t retirements;
    int calls_since; /* in a row, until there has been one for each slot */

    struct gpu_slot {
        int first, count; /* of its members */
        bool opened;      /* a submission, the last time that it came, and not as the anchor */
    } slots[];
};

static bool loop_suits_gpu(const struct graph *graph, const struct loop_call *calls, int period) {
    size_t count = 0;
    bool has_ccl = false;
    for (const struct loop_call *call = calls; call < calls + period; call++) {
        const struct store_recording *stores = &call->recording->stores;
        if (call->recording->is_step) return false;
        VEC_EACH(recorded, &stores->nodes) {
            const struct node_model *model = recorded_node_model(stores, recorded);
            if (!gpu_sequence_accepts(graph, model)) return false;
            has_ccl |= model->node->kind == NODE_CCL;
        }
        count += stores->nodes.count;
    }
    return count >= (has_ccl ? 2 : LEAST_LOOP);
}

struct gpu_loop *gpu_loop_compile(tsr_runtime *rt, struct loop_call *calls, int period) {
    if (!loop_suits_gpu(rt->graph, calls, period)) return NULL;
    struct step_desc desc = loop_find_waits(calls, period);
    struct gpu_loop *loop =
        memory_zeroed(1, sizeof *loop + (size_t)desc.period * sizeof *loop->slots);
    loop->slot_count = desc.period;
    int_list all = {0};
    VEC_EACH(op, &desc.ops) {
        if (!loop->slots[op->call].count++) loop->slots[op->call].first = (int)all.count;
        VEC_PUSH(&all, (int)all.count);
    }
    struct step_node *sources = list_sources(&desc, calls, period);
    loop->stretch = stretch_make(rt->graph, &desc, sources, &all, true);
    free(sources);
    VEC_FREE(&all);
    desc_free(&desc);
    rt->counters.compiled_steps++;
    return loop;
}

void gpu_loop_free(struct gpu_loop *loop) {
    if (loop) stretch_free(&loop->stretch);
    free(loop);
}

static bool join_submission(struct gpu_loop *loop, const struct loop_call *call,
                            const tsr_launch_desc *descs, char *args) {
    int count = loop->slots[call->slot].count;
    loop_call_copy_args(call, descs, args);
    if (!gpu_sequence_extend(loop->stretch.sequence, count, loop->next == loop->anchor))
        return false;
    loop->joined += count;
    return true;
}

static bool uses_exist(struct gpu_loop *loop, const struct memory *memory, bool is_in_turn) {
    if (loop->retirements != memory->gpu_retirements ||
        (!is_in_turn && loop->calls_since < loop->slot_count))
        loop->calls_since = 0;
    loop->retirements = memory->gpu_retirements;
    loop->calls_since += loop->calls_since < loop->slot_count;
    return loop->calls_since == loop->slot_count;
}

/* Opening notes all the uses of the loop, which a submission of a few members does not repay. */
static bool is_backing_off(struct gpu_loop *loop) {
    if (loop->joined) {
        bool was_short = loop->joined < min64(LEAST_MEMBERS, loop->stretch.count);
        loop->backoff = was_short ? (int)min64(2 * loop->backoff + 1, LONGEST_BACKOFF) : 0;
        loop->skips_left = loop->backoff / 2;
        loop->joined = 0;
    }
    return loop->skips_left && loop->skips_left--;
}

bool gpu_loop_release(tsr_runtime *rt, struct gpu_loop *loop, const struct loop_call *call,
                      const tsr_launch_desc *descs) {
    struct gpu_slot *slot = &loop->slots[call->slot];
    bool is_in_turn = call->slot == loop->next;
    loop->next = call->slot + 1 < loop->slot_count ? call->slot + 1 : 0;
    char *args = is_in_turn ? gpu_sequence_arguments(loop->stretch.sequence) : NULL;
    if (args && join_submission(loop, call, descs, args)) {
        slot->opened = false;
        return true;
    }
    if (!uses_exist(loop, &rt->data->memory, is_in_turn) || is_backing_off(loop)) return false;

    if (slot->opened || call->slot == loop->last_opener) loop->anchor = call->slot;
    if (call->slot != loop->anchor) {
        slot->opened = true;
        loop->last_opener = call->slot;
    }
    join_submission(loop, call, descs, stretch_open(rt->graph, &loop->stretch, slot->first));
    node_submit(rt->graph);
    return true;
}

/* ---- A tsr_step ---- */

struct gpu_item {
    struct stretch stretch; /* or with no sequence, one node: */
    size_t node, part;
};

struct launch_args {
    size_t part, at;
    size_t item; /* a stretch that has some of the launch's nodes */
};

struct gpu_step {
    uint64_t serial; /* of the recording, when it was last replayed */
    bool is_compiled;
    VEC(struct gpu_item) items; /* in the order of submission */
    VEC(struct launch_args) args;
};

static void gpu_step_empty(struct gpu_step *step) {
    VEC_EACH(item, &step->items)
        if (item->stretch.sequence) stretch_free(&item->stretch);
    VEC_FREE(&step->items);
    VEC_FREE(&step->args);
    step->is_compiled = false;
}

void gpu_step_free(struct gpu_step *step) {
    if (step) gpu_step_empty(step);
    free(step);
}

/* Such an upload goes before everything else, where it does not cut a stretch in two. */
static bool uploads_input(const struct step_desc *desc, const struct step_op_desc *op) {
    for (size_t w = op->first_wait; w < op->end_wait; w++)
        if (!desc->waits.at[w].lag) return false;
    return op->model->node->kind == NODE_UPLOAD;
}

struct step_builder {
    struct graph *graph;
    struct gpu_step *step;
    struct step_desc desc;
    struct step_node *sources;
    size_t *parts;    /* of each node */
    int_list pending; /* nodes for the next stretch */
};

static void add_single(struct step_builder *builder, size_t node) {
    VEC_PUSH(&builder->step->items, (struct gpu_item){.node = node, .part = builder->parts[node]});
}

static void end_stretch(struct step_builder *builder) {
    struct gpu_step *step = builder->step;
    bool is_short = builder->pending.count < LEAST_MEMBERS;
    size_t last_part = SIZE_MAX;
    VEC_EACH(node, &builder->pending) {
        const struct step_node *source = &builder->sources[*node];
        const struct task_node *task = recorded_task(source->stores, source->recorded);
        size_t part = builder->parts[*node];
        if (is_short) add_single(builder, (size_t)*node);
        if (is_short || !task || !task->args_size || part == last_part) continue;
        VEC_PUSH(&step->args, (struct launch_args){part, source->op->args_at, step->items.count});
        last_part = part;
    }
    if (!is_short)
        VEC_PUSH(&step->items, (struct gpu_item){.stretch = stretch_make(
                                                     builder->graph, &builder->desc,
                                                     builder->sources, &builder->pending, false)});
    builder->pending.count = 0;
}

static void gpu_step_compile(tsr_runtime *rt, struct gpu_step *step, struct recording *recording) {
    struct loop_call call = {.recording = recording};
    struct step_builder builder = {rt->graph, step, .desc = loop_find_waits(&call, 1)};
    const struct step_desc *desc = &builder.desc;
    builder.sources = list_sources(desc, &call, 1);
    builder.parts = NEW_ARRAY(size_t, desc->ops.count);
    for (size_t node = 0, part = 0; node < desc->ops.count; builder.parts[node++] = part)
        while (recording->parts.at[part].end <= node)
            part++;

    for (size_t node = 0; node < desc->ops.count; node++)
        if (uploads_input(desc, &desc->ops.at[node])) add_single(&builder, node);
    for (size_t node = 0; node < desc->ops.count; node++) {
        if (gpu_sequence_accepts(rt->graph, desc->ops.at[node].model)) {
            VEC_PUSH(&builder.pending, (int)node);
        } else if (!uploads_input(desc, &desc->ops.at[node])) {
            end_stretch(&builder);
            add_single(&builder, node);
        }
    }
    end_stretch(&builder);
    VEC_FREE(&builder.pending);
    free(builder.parts);
    free(builder.sources);
    desc_free(&builder.desc);
    step->is_compiled = true;
}

/* A recording is compiled at its second replay, since a change of names renews it. */
bool gpu_step_submit(tsr_runtime *rt, struct recording *recording, const tsr_launch_desc *descs) {
    if (recording->stores.nodes.count < LEAST_MEMBERS || !recording->stores.on_gpu.count)
        return false;
    if (!recording->on_gpu) recording->on_gpu = NEW(struct gpu_step);
    struct gpu_step *step = recording->on_gpu;
    if (step->serial != recording->serial) {
        gpu_step_empty(step);
        step->serial = recording->serial;
        return false;
    }
    if (!step->is_compiled) gpu_step_compile(rt, step, recording);

    const struct store_recording *stores = &recording->stores;
    size_t a = 0;
    for (size_t i = 0; i < step->items.count; i++) {
        const struct gpu_item *item = &step->items.at[i];
        if (!item->stretch.sequence) {
            recording_submit_node(rt, stores, &stores->nodes.at[item->node], &descs[item->part]);
            continue;
        }
        char *args = stretch_open(rt->graph, &item->stretch, 0);
        for (; a < step->args.count && step->args.at[a].item == i; a++) {
            const tsr_value *given = &descs[step->args.at[a].part].args;
            memcpy(args + step->args.at[a].at, given->data, given->size);
        }
        gpu_sequence_extend(item->stretch.sequence, item->stretch.count, true);
        node_submit(rt->graph);
    }
    return true;
}
