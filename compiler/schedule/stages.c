/* Chooses the mesh of each value, in a function that has several, as a pipeline does.
 *
 * A value is sent once to each other mesh that uses it. For two meshes, the choice that sends the
 * fewest bytes is a minimum cut between the values that must be on one and those that must be on
 * the other. With more, that cut is taken for each pair in turn. No choice that looks at one
 * operation would do: `h + layer(h)` costs the same on either side, but all that follows does not.
 *
 * In the network, a value has a node of its own, and an arc with its bytes as capacity. The value
 * and each of its users have unlimited arcs to that arc's tail and from its head. So the arc is
 * cut once if they are not all on one side. */
#include "compiler/schedule/schedule.h"

enum { SOURCE, SINK, FIRST_NODE };
enum { OWN, TAIL, HEAD, NODES_PER_VALUE };
enum { ROUNDS = 2 };

static const int64_t unlimited = INT64_C(1) << 56;

/* ---- Maximum flow ---- */

struct arc {
    int to, next;
    int64_t room;
};

/* Arc a ^ 1 is the reverse of arc a. `next` and `first` are one more than an arc's number. */
struct network {
    VEC(struct arc) arcs;
    int node_count;
    int *first, *queue;
    int *via; /* one more than the arc by which the last search reached each node, or 0 */
};

static void add_arc(struct network *net, int from, int to, int64_t room) {
    VEC_PUSH(&net->arcs, (struct arc){to, net->first[from], room});
    net->first[from] = (int)net->arcs.count;
    VEC_PUSH(&net->arcs, (struct arc){from, net->first[to], 0});
    net->first[to] = (int)net->arcs.count;
}

static bool find_path(struct network *net) {
    memset(net->via, 0, (size_t)net->node_count * sizeof *net->via);
    net->via[SOURCE] = -1;
    net->queue[0] = SOURCE;
    for (int head = 0, tail = 1; head < tail && !net->via[SINK]; head++)
        for (int a = net->first[net->queue[head]]; a; a = net->arcs.at[a - 1].next) {
            const struct arc *arc = &net->arcs.at[a - 1];
            if (!arc->room || net->via[arc->to]) continue;
            net->via[arc->to] = a;
            net->queue[tail++] = arc->to;
        }
    return net->via[SINK];
}

/* Afterwards, `via` is set for the nodes on the source's side of a minimum cut. */
static void saturate(struct network *net) {
    struct arc *arcs = net->arcs.at;
    while (find_path(net)) {
        int64_t flow = unlimited;
        for (int node = SINK; node != SOURCE; node = arcs[(net->via[node] - 1) ^ 1].to)
            flow = min64(flow, arcs[net->via[node] - 1].room);
        for (int node = SINK; node != SOURCE; node = arcs[(net->via[node] - 1) ^ 1].to) {
            arcs[net->via[node] - 1].room -= flow;
            arcs[(net->via[node] - 1) ^ 1].room += flow;
        }
    }
}

/* ---- Pairs of meshes ---- */

static int node_at(const struct value *v, int which) {
    return FIRST_NODE + v->number * NODES_PER_VALUE + which;
}

/* `pair` has the meshes of the source and of the sink. Returns -1 for a value on neither. */
static int own_node(const struct stage *stages, tsr_mesh *const *pair, const struct value *v) {
    const struct stage *stage = &stages[v->number];
    if (stage->mesh != pair[SOURCE] && stage->mesh != pair[SINK]) return -1;
    return !stage->is_fixed ? node_at(v, OWN) : stage->mesh == pair[SOURCE] ? SOURCE : SINK;
}

static void add_user(struct network *net, const struct value *x, int node) {
    add_arc(net, node, node_at(x, TAIL), unlimited);
    add_arc(net, node_at(x, HEAD), node, unlimited);
}

static void divide_pair(const struct schedule *s, struct stage *stages, tsr_mesh *const *pair) {
    size_t nodes = FIRST_NODE + s->values.count * NODES_PER_VALUE;
    struct network net = {.node_count = (int)nodes,
                          NEW_ARRAY(int, nodes),
                          NEW_ARRAY(int, nodes),
                          NEW_ARRAY(int, nodes)};
    VEC_EACH(each, &s->values) {
        const struct value *v = *each;
        const struct stage *stage = &stages[v->number];
        int own = own_node(stages, pair, v);
        if (stage->mesh) add_arc(&net, node_at(v, TAIL), node_at(v, HEAD), stage->bytes);
        if (own < 0) continue;
        add_user(&net, v, own);
        for (int i = 0; i < v->input_count; i++)
            add_user(&net, v->inputs[i], own);
        int base = stage->follows_input ? own_node(stages, pair, v->inputs[0]) : -1;
        if (base < 0) continue;
        add_arc(&net, own, base, unlimited);
        add_arc(&net, base, own, unlimited);
    }
    saturate(&net);
    VEC_EACH(each, &s->values) {
        int own = own_node(stages, pair, *each);
        if (own >= 0) stages[(*each)->number].mesh = pair[net.via[own] ? SOURCE : SINK];
    }
    VEC_FREE(&net.arcs);
    free(net.first);
    free(net.queue);
    free(net.via);
}

static bool are_neighbours(const struct schedule *s, const struct stage *stages,
                           tsr_mesh *const *pair) {
    VEC_EACH(each, &s->values) {
        const struct value *v = *each;
        const tsr_mesh *mesh = stages[v->number].mesh;
        if (mesh != pair[0] && mesh != pair[1]) continue;
        for (int i = 0; i < v->input_count; i++)
            if (stages[v->inputs[i]->number].mesh == pair[mesh == pair[0]]) return true;
    }
    return false;
}

bool stages_choose(const struct schedule *s, struct stage *stages) {
    VEC(tsr_mesh *) meshes = {0};
    for (size_t v = 0; v < s->values.count; v++) {
        size_t m = meshes.count;
        while (m && meshes.at[m - 1] != stages[v].mesh)
            m--;
        if (!m && stages[v].mesh) VEC_PUSH(&meshes, stages[v].mesh);
    }
    for (int round = 0; round < ROUNDS; round++)
        for (size_t first = 0; first < meshes.count; first++)
            for (size_t second = first + 1; second < meshes.count; second++) {
                tsr_mesh *pair[] = {meshes.at[first], meshes.at[second]};
                if (are_neighbours(s, stages, pair)) divide_pair(s, stages, pair);
            }
    bool has_several = meshes.count > 1;
    VEC_FREE(&meshes);
    return has_several;
}
