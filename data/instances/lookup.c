/* Notes how nodes use spans, and keeps the lookups of single tasks. */
#include "data/instances/lookup.h"

#include "data/instances/private.h"

static void release_uses(struct lookup *lookup) {
    use_release(lookup->uses[false]);
    use_release(lookup->uses[true]);
}

void lookup_keep(struct lookup **slot, const struct span *span) {
    if (!*slot) *slot = NEW(struct lookup);
    release_uses(*slot);
    validity_key unknown = ~span->store->validity.key;
    **slot =
        (struct lookup){span->store->version, span->instance->serial, span->instance->place, *span,
                        .valid_at = unknown,  .written_at = unknown};
}

bool lookup_confirm(struct lookup *lookup, struct store *store) {
    const struct instance *found = store_find(store, &lookup->span.box, lookup->place);
    if (!found || found->serial != lookup->serial) return false;
    lookup->version = store->version;
    lookup->valid_at = lookup->written_at = ~store->validity.key;
    return true;
}

void lookup_free(struct lookup *lookup) {
    if (lookup) release_uses(lookup);
    free(lookup);
}

static struct box_use *use_of_span(const struct span *span, bool writes) {
    return use_for_box(&span->instance->dependences, &span->box, writes);
}

static void add_node(const struct span *span, struct box_use *use) {
    struct memory *memory = span->store->memory;
    if (memory->recording) record_use(memory->recording, span, use);
    use_add_node(use, memory->graph);
}

struct box_use *span_prepare(const struct span *span, bool writes) {
    struct store_recording *recording = span->store->memory->recording;
    struct box_use *use = use_of_span(span, writes);
    int joins = use_prepare(use);
    if (recording) recording->joins += (size_t)joins;
    return use;
}

void span_use(const struct span *span, struct box_use *use) {
    add_node(span, use);
    if (use->writes) instance_note_write(span->instance, &span->box);
}

void span_read(const struct span *span) {
    span_use(span, use_of_span(span, false));
}

void span_write(const struct span *span) {
    span_use(span, use_of_span(span, true));
}

void span_refresh(const struct span *span) {
    add_node(span, use_of_span(span, true));
    instance_note_copy(span->instance, &span->box);
}

/* Neighbouring spans that make a box are noted as one, so that a message of many rows does not meet
 * each column once for every row. */
void spans_use(const struct span *spans, size_t count, bool writes) {
    node_id mark = count ? 2 * node_current(spans->store->memory->graph) + writes : 0;
    for (size_t s = 0; s < count;) {
        struct span run = spans[s++];
        struct instance *instance = run.instance;
        if (instance->used_whole_by == mark) continue;
        while (s < count && spans[s].instance == instance && box_absorb(&run.box, &spans[s].box))
            s++;
        if (box_contains(&run.box, &instance->box)) instance->used_whole_by = mark;
        (writes ? span_write : span_read)(&run);
    }
}

static bool run_nothing(struct node *node, struct queue *queue) {
    (void)node;
    (void)queue;
    return true;
}

node_id spans_mark(struct graph *graph, const struct span *spans, size_t count, bool writes) {
    node_create(graph, NODE_INLINE, run_nothing, sizeof(struct node));
    spans_use(spans, count, writes);
    return node_submit(graph);
}
