/* See simplify.h. Nodes are numbered in the order in which they were captured. */
#include "device/cuda/simplify.h"

#include "base/memory.h"
#include "base/table.h"

/* Whatever follows a merged node waits for all of its calls. */
enum { MOST_MERGED = 64 };

struct edge {
    size_t from;
    uint64_t data; /* 0, unless the later node may start before the earlier has ended */
};

struct vertex {
    struct CUgraphNode_st *node;
    int type;
    bool is_dropped; /* then what followed it follows its predecessors */
    VEC(struct edge) after;
    VEC(struct driver_host_node) calls;
    size_t ends_before; /* the last node that has been found to follow it, plus 1 */
};

struct outline {
    const struct recent_driver *cu;
    struct CUgraph_st *graph;
    struct vertex *vertices;
    size_t count;
};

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

static bool has_costly_nodes(const struct outline *outline) {
    for (size_t v = 0; v < outline->count; v++)
        if (outline->vertices[v].type == DRIVER_NODE_HOST ||
            outline->vertices[v].type == DRIVER_NODE_RECORD)
            return true;
    return false;
}

/* Moves all the edges from the graph to the outline. Each must lead to a later node. */
static bool take_edges(struct outline *outline) {
    size_t count = 0;
    if (outline->cu->cuGraphGetEdges_v2(outline->graph, NULL, NULL, NULL, &count)) return false;
    if (!count) return true;
    struct CUgraphNode_st **from = NEW_ARRAY(struct CUgraphNode_st *, 2 * count),
                          **to = from + count;
    uint64_t *data = NEW_ARRAY(uint64_t, count);
    struct table vertices = {0};
    for (size_t v = 0; v < outline->count; v++)
        table_insert(&vertices, key_of(outline->vertices[v].node), &outline->vertices[v]);

    bool ok = !outline->cu->cuGraphGetEdges_v2(outline->graph, from, to, data, &count);
    for (size_t e = 0; ok && e < count; e++) {
        struct vertex *earlier = table_find(&vertices, key_of(from[e]));
        struct vertex *later = table_find(&vertices, key_of(to[e]));
        VEC_PUSH(&later->after, (struct edge){(size_t)(earlier - outline->vertices), data[e]});
        ok = earlier < later;
    }
    ok = ok && !outline->cu->cuGraphRemoveDependencies_v2(outline->graph, from, to, data, count);
    table_clear(&vertices, NULL, NULL);
    free(data);
    free((void *)from);
    return ok;
}

/* ---- Rewriting ---- */

static bool drop_overwritten_records(struct outline *outline) {
    struct table later_records = {0};
    bool ok = true;
    for (size_t v = outline->count; ok && v-- > 0;) {
        struct vertex *vertex = &outline->vertices[v];
        if (vertex->type == DRIVER_NODE_WAIT) table_clear(&later_records, NULL, NULL);
        if (vertex->type != DRIVER_NODE_RECORD) continue;
        struct CUevent_st *event = NULL;
        ok = !outline->cu->cuGraphEventRecordNodeGetEvent(vertex->node, &event);
        vertex->is_dropped = table_find(&later_records, key_of(event)) != NULL;
        if (!vertex->is_dropped) table_insert(&later_records, key_of(event), vertex);
    }
    table_clear(&later_records, NULL, NULL);
    return ok;
}

static void bypass_dropped_nodes(const struct outline *outline, struct vertex *vertex) {
    size_t kept = 0;
    for (size_t e = 0; e < vertex->after.count; e++) {
        const struct vertex *earlier = &outline->vertices[vertex->after.at[e].from];
        if (!earlier->is_dropped) vertex->after.at[kept++] = vertex->after.at[e];
        for (size_t i = 0; earlier->is_dropped && i < earlier->after.count; i++)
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

static bool merge_host_node(const struct outline *outline, struct vertex *vertex) {
    struct driver_host_node call;
    if (outline->cu->cuGraphHostNodeGetParams(vertex->node, &call)) return false;
    struct vertex *into =
        vertex->after.count == 1 ? &outline->vertices[vertex->after.at->from] : NULL;
    vertex->is_dropped = into && into->type == DRIVER_NODE_HOST && into->calls.count < MOST_MERGED;
    VEC_PUSH(&(vertex->is_dropped ? into : vertex)->calls, call);
    return true;
}

static bool rewrite(struct outline *outline) {
    bool ok = drop_overwritten_records(outline);
    for (size_t v = 0; ok && v < outline->count; v++) {
        struct vertex *vertex = &outline->vertices[v];
        bypass_dropped_nodes(outline, vertex);
        drop_implied_edges(outline, v);
        ok = vertex->type != DRIVER_NODE_HOST || merge_host_node(outline, vertex);
    }
    return ok;
}

/* ---- Writing the graph ---- */

static void make_calls(void *list) {
    for (const struct driver_host_node *call = list; call->function; call++)
        call->function(call->argument);
}

/* The driver frees the list once the graph is gone and its last launch has ended. */
static bool store_calls(const struct outline *outline, struct vertex *vertex) {
    VEC_PUSH(&vertex->calls, (struct driver_host_node){0});
    struct driver_host_node merged = {make_calls, vertex->calls.at};
    struct CUuserObject_st *owner = NULL;
    if (outline->cu->cuUserObjectCreate(&owner, merged.argument, free, 1, DRIVER_OBJECT_NO_SYNC))
        return false;
    vertex->calls.at = NULL;
    return !outline->cu->cuGraphRetainUserObject(outline->graph, owner, 1, DRIVER_OBJECT_MOVE) &&
           !outline->cu->cuGraphHostNodeSetParams(vertex->node, &merged);
}

static bool store_vertex(const struct outline *outline, struct vertex *vertex) {
    if (vertex->is_dropped) return !outline->cu->cuGraphDestroyNode(vertex->node);
    VEC_EACH(edge, &vertex->after)
        if (outline->cu->cuGraphAddDependencies_v2(
                outline->graph, &outline->vertices[edge->from].node, &vertex->node, &edge->data, 1))
            return false;
    return vertex->calls.count < 2 || store_calls(outline, vertex);
}

bool cuda_simplify_graph(const struct recent_driver *cu, struct CUgraph_st *graph) {
    struct outline outline = {cu, graph, .count = 0};
    bool ok = list_nodes(&outline);
    if (ok && has_costly_nodes(&outline)) {
        ok = take_edges(&outline) && rewrite(&outline);
        for (size_t v = 0; ok && v < outline.count; v++)
            ok = store_vertex(&outline, &outline.vertices[v]);
    }
    for (size_t v = 0; v < outline.count; v++) {
        VEC_FREE(&outline.vertices[v].after);
        VEC_FREE(&outline.vertices[v].calls);
    }
    free(outline.vertices);
    return ok;
}
