/* See simplify.h. Nodes are numbered in the order in which they were captured. */
#include "device/cuda/simplify.h"

#include "base/table.h"

struct edge {
    size_t from;
    uint64_t data; /* 0, unless the later node may start before the earlier has ended */
};

struct vertex {
    struct CUgraphNode_st *node;
    int type;
    VEC(struct edge) after;
    bool leads_to_call; /* it is a host node, or one follows it */
    bool follows_work;  /* it is a node that stays, or follows one */
    bool needs_launch;  /* it cannot be enqueued with the calls */
    size_t ends_before; /* the last node that has been found to follow it, plus 1 */
};

struct outline {
    const struct recent_driver *cu;
    struct CUgraph_st *graph;
    struct vertex *vertices;
    size_t count;
    /* The edges, as the driver lists them. */
    struct CUgraphNode_st **from, **to;
    uint64_t *data;
    size_t edge_count;
};

static bool is_work(const struct vertex *vertex) {
    return vertex->type != DRIVER_NODE_HOST && vertex->type != DRIVER_NODE_WAIT &&
           vertex->type != DRIVER_NODE_RECORD;
}

static struct digest key_of(const void *handle) {
    return digest_add(DIGEST_EMPTY, (uintptr_t)handle);
}

/* ---- Reading the graph ---- */

static bool list_nodes(struct outline *outline) {
    size_t count = 0;
    if (outline->cu->cuGraphGetNodes(outline->graph, NULL, &count)) return false;
    struct CUgraphNode_st **nodes = NEW_ARRAY(struct CUgraphNode_st *, count + 1);
    outline->vertices = NEW_ARRAY(struct vertex, count + 1);
    bool ok = !count || !outline->cu->cuGraphGetNodes(outline->graph, nodes, &count);
    for (; ok && outline->count < count; outline->count++) {
        struct vertex *vertex = &outline->vertices[outline->count];
        vertex->node = nodes[outline->count];
        ok = !outline->cu->cuGraphNodeGetType(vertex->node, &vertex->type);
    }
    free((void *)nodes);
    return ok;
}

static bool has_only_work(const struct outline *outline) {
    for (size_t v = 0; v < outline->count; v++)
        if (!is_work(&outline->vertices[v])) return false;
    return true;
}

static bool list_edges(struct outline *outline) {
    size_t *count = &outline->edge_count;
    if (outline->cu->cuGraphGetEdges_v2(outline->graph, NULL, NULL, NULL, count)) return false;
    if (!*count) return true;
    outline->from = NEW_ARRAY(struct CUgraphNode_st *, *count);
    outline->to = NEW_ARRAY(struct CUgraphNode_st *, *count);
    outline->data = NEW_ARRAY(uint64_t, *count);
    if (outline->cu->cuGraphGetEdges_v2(outline->graph, outline->from, outline->to, outline->data,
                                        count))
        return false;

    struct table vertices = {0};
    for (size_t v = 0; v < outline->count; v++)
        table_insert(&vertices, key_of(outline->vertices[v].node), &outline->vertices[v]);
    for (size_t e = 0; e < *count; e++) {
        struct vertex *earlier = table_find(&vertices, key_of(outline->from[e]));
        struct vertex *later = table_find(&vertices, key_of(outline->to[e]));
        VEC_PUSH(&later->after,
                 (struct edge){(size_t)(earlier - outline->vertices), outline->data[e]});
    }
    table_clear(&vertices, NULL, NULL);
    return true;
}

/* Sets the vertices' flags. Returns whether all nodes but the work can be taken out. */
static bool classify(struct outline *outline) {
    bool has_calls = false;
    for (size_t v = outline->count; v-- > 0;) {
        struct vertex *vertex = &outline->vertices[v];
        has_calls |= vertex->leads_to_call |= vertex->type == DRIVER_NODE_HOST;
        VEC_EACH(edge, &vertex->after) {
            if (edge->from >= v) return false;
            outline->vertices[edge->from].leads_to_call |= vertex->leads_to_call;
        }
    }
    for (size_t v = 0; v < outline->count; v++) {
        struct vertex *vertex = &outline->vertices[v];
        vertex->needs_launch = vertex->follows_work = is_work(vertex);
        vertex->needs_launch |=
            !has_calls || (vertex->type == DRIVER_NODE_WAIT && !vertex->leads_to_call);
        VEC_EACH(edge, &vertex->after) {
            vertex->follows_work |= outline->vertices[edge->from].follows_work;
            vertex->needs_launch |= outline->vertices[edge->from].needs_launch;
        }
        if (vertex->follows_work && !is_work(vertex) && vertex->type != DRIVER_NODE_RECORD)
            return false;
    }
    return true;
}

/* ---- The edges that stay ---- */

static void bypass_removed_nodes(const struct outline *outline, struct vertex *vertex) {
    size_t kept = 0;
    for (size_t e = 0; e < vertex->after.count; e++) {
        const struct vertex *earlier = &outline->vertices[vertex->after.at[e].from];
        if (is_work(earlier)) vertex->after.at[kept++] = vertex->after.at[e];
        for (size_t i = 0; !is_work(earlier) && i < earlier->after.count; i++)
            VEC_PUSH(&vertex->after, earlier->after.at[i]);
    }
    vertex->after.count = kept;
}

/* Marks a node and all that has ended before it starts, back to the node `least`. */
static void mark_ancestors(const struct outline *outline, size_t start, size_t least, size_t mark) {
    VEC(size_t) stack = {0};
    VEC_PUSH(&stack, start);
    while (stack.count) {
        struct vertex *vertex = &outline->vertices[stack.at[--stack.count]];
        if (vertex->ends_before == mark) continue;
        vertex->ends_before = mark;
        VEC_EACH(edge, &vertex->after)
            if (!edge->data && edge->from >= least) VEC_PUSH(&stack, edge->from);
    }
    VEC_FREE(&stack);
}

static int latest_first(const void *first, const void *second) {
    const struct edge *a = first, *b = second;
    if (a->from != b->from) return a->from < b->from ? 1 : -1;
    return (a->data > b->data) - (a->data < b->data);
}

static void drop_implied_edges(const struct outline *outline, size_t v) {
    struct vertex *vertex = &outline->vertices[v];
    if (vertex->after.count < 2) return;
    qsort(vertex->after.at, vertex->after.count, sizeof *vertex->after.at, latest_first);
    size_t least = vertex->after.at[vertex->after.count - 1].from, kept = 0;
    VEC_EACH(edge, &vertex->after) {
        if (outline->vertices[edge->from].ends_before == v + 1) continue;
        if (!edge->data) mark_ancestors(outline, edge->from, least, v + 1);
        vertex->after.at[kept++] = *edge;
    }
    vertex->after.count = kept;
}

static bool add_edges(const struct outline *outline, const struct vertex *vertex) {
    VEC_EACH(edge, &vertex->after)
        if (outline->cu->cuGraphAddDependencies_v2(
                outline->graph, &outline->vertices[edge->from].node, &vertex->node, &edge->data, 1))
            return false;
    return true;
}

/* ---- The nodes that are taken out ---- */

static bool list_event(const struct recent_driver *cu, const struct vertex *vertex,
                       struct event_lists *lists) {
    bool waits = vertex->type == DRIVER_NODE_WAIT;
    __auto_type list = waits ? &lists->awaited : &lists->recorded;
    struct CUevent_st *event = NULL;
    if ((waits ? cu->cuGraphEventWaitNodeGetEvent
               : cu->cuGraphEventRecordNodeGetEvent)(vertex->node, &event))
        return false;
    VEC_EACH(listed, list)
        if (*listed == event) return true;
    VEC_PUSH(list, event);
    return true;
}

/* The driver frees the list once the graph is gone and its last launch has ended. */
static bool list_calls(const struct outline *outline, struct surroundings *surroundings) {
    const struct recent_driver *cu = outline->cu;
    VEC(struct driver_host_node) calls = {0};
    bool ok = true;
    for (size_t v = 0; ok && v < outline->count; v++) {
        if (outline->vertices[v].type != DRIVER_NODE_HOST) continue;
        struct driver_host_node call = {0};
        ok = !cu->cuGraphHostNodeGetParams(outline->vertices[v].node, &call);
        VEC_PUSH(&calls, call);
    }
    if (!calls.count) return true;
    VEC_PUSH(&calls, (struct driver_host_node){0});
    struct CUuserObject_st *owner = NULL;
    if (!ok || cu->cuUserObjectCreate(&owner, calls.at, free, 1, DRIVER_OBJECT_NO_SYNC)) {
        free(calls.at);
        return false;
    }
    surroundings->calls = calls.at;
    return !cu->cuGraphRetainUserObject(outline->graph, owner, 1, DRIVER_OBJECT_MOVE);
}

void cuda_make_calls(void *calls) {
    for (const struct driver_host_node *call = calls; call->function; call++)
        call->function(call->argument);
}

void surroundings_free(struct surroundings *surroundings) {
    VEC_FREE(&surroundings->of_calls.awaited);
    VEC_FREE(&surroundings->of_calls.recorded);
    VEC_FREE(&surroundings->of_launch.awaited);
    VEC_FREE(&surroundings->of_launch.recorded);
}

/* ---- The whole ---- */

static bool rewrite(struct outline *outline, struct surroundings *surroundings) {
    const struct recent_driver *cu = outline->cu;
    bool ok = list_calls(outline, surroundings) &&
              !(outline->edge_count &&
                cu->cuGraphRemoveDependencies_v2(outline->graph, outline->from, outline->to,
                                                 outline->data, outline->edge_count));
    for (size_t v = 0; ok && v < outline->count; v++) {
        struct vertex *vertex = &outline->vertices[v];
        bypass_removed_nodes(outline, vertex);
        drop_implied_edges(outline, v);
        struct event_lists *lists =
            vertex->needs_launch ? &surroundings->of_launch : &surroundings->of_calls;
        if (is_work(vertex))
            ok = add_edges(outline, vertex);
        else
            ok = (vertex->type == DRIVER_NODE_HOST || list_event(cu, vertex, lists)) &&
                 !cu->cuGraphDestroyNode(vertex->node);
    }
    return ok;
}

bool cuda_simplify_graph(const struct recent_driver *cu, struct CUgraph_st *graph,
                         struct surroundings *surroundings) {
    struct outline outline = {cu, graph, .count = 0};
    bool ok = list_nodes(&outline);
    if (ok && !has_only_work(&outline))
        ok = list_edges(&outline) && (!classify(&outline) || rewrite(&outline, surroundings));
    for (size_t v = 0; v < outline.count; v++)
        VEC_FREE(&outline.vertices[v].after);
    free(outline.vertices);
    free((void *)outline.from);
    free((void *)outline.to);
    free(outline.data);
    return ok;
}
