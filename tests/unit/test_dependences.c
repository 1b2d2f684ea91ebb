/* Random reads and writes of boxes, as nodes that the test itself ends in a random order. Brute
 * force says which nodes each one must wait for. */
#include "data/instances/dependences.h"
#include "tests/unit/draw.h"

enum { NODES = 700, MOST_BOXES = 2, ROUNDS = 60 };

struct operation {
    int count;
    struct box boxes[MOST_BOXES];
    bool writes[MOST_BOXES];
    struct node *running; /* from its start to its end */
    bool has_ended;
};

static struct {
    struct graph *graph;
    struct dependences dependences;
    struct operation operations[NODES];
    int count, joins;
} run;

struct operation_node {
    struct node node;
    int index;
};

static bool conflict(const struct operation *a, const struct operation *b) {
    for (int i = 0; i < a->count; i++)
        for (int j = 0; j < b->count; j++)
            if ((a->writes[i] || b->writes[j]) && box_overlaps(&a->boxes[i], &b->boxes[j]))
                return true;
    return false;
}

static bool must_wait(int index) {
    for (int earlier = 0; earlier < index; earlier++)
        if (!run.operations[earlier].has_ended &&
            conflict(&run.operations[earlier], &run.operations[index]))
            return true;
    return false;
}

static bool start(struct node *node, struct queue *queue) {
    int index = ((struct operation_node *)node)->index;
    assert_false(must_wait(index));
    run.operations[index].running = node;
    return false;
}

static bool end_one(void) {
    int first = (int)draw(0, run.count - 1);
    for (int i = 0; i < run.count; i++) {
        struct operation *operation = &run.operations[(first + i) % run.count];
        if (!operation->running || operation->has_ended) continue;
        operation->has_ended = true;
        node_finish(operation->running);
        return true;
    }
    return false;
}

enum shape { SHAPE_ANY, SHAPE_ELEMENT, SHAPE_WHOLE, SHAPE_SLICE, SHAPE_SUFFIX, SHAPES };

/* Like a launch, a phase has one kind of box, which moves along one dimension. */
struct phase {
    enum shape shape;
    int dim;
    bool writes;
};

static struct box draw_box(const struct frame *frame, struct phase phase, int step) {
    struct box box = frame->box;
    if (phase.shape == SHAPE_ANY) return draw_within(&box);
    if (phase.shape == SHAPE_ELEMENT) return element_of(&box, step % box_volume(&box));
    if (phase.shape == SHAPE_WHOLE) return box;
    box.lo[phase.dim] += step % (box.hi[phase.dim] - box.lo[phase.dim]);
    if (phase.shape == SHAPE_SLICE) box.hi[phase.dim] = box.lo[phase.dim] + 1;
    return box;
}

static void submit(struct operation operation, bool may_join) {
    int index = run.count++;
    struct box_use *uses[MOST_BOXES];
    bool is_free = true;
    run.operations[index] = operation;
    for (int b = 0; b < operation.count; b++) {
        uses[b] = use_for_box(&run.dependences, &operation.boxes[b], operation.writes[b]);
        is_free &= use_is_free(uses[b]);
        if (may_join) run.joins += use_prepare(uses[b]);
    }
    assert_true(is_free ? !must_wait(index) : may_join || must_wait(index));
    NODE_NEW(run.graph, struct operation_node, NODE_INLINE, start)->index = index;
    for (int b = 0; b < operation.count; b++)
        use_add_node(uses[b], run.graph);
    node_submit(run.graph);
}

/* Without joins, a node must also start as soon as it may. */
static void run_round(bool may_join) {
    struct frame frame = draw(0, 1) ? draw_frame() : (struct frame){2, {.hi = {24, 24, 1, 1}}};
    struct index_counts counts = {0};
    struct use_pool pool = {0};
    struct box_index empty = box_index_empty(frame.dims, &counts);
    run.dependences = (struct dependences){.indexes = {empty, empty}, run.graph, &pool};
    dependences_start(&run.dependences, &frame.box, 0);
    for (run.count = 0; run.count < NODES;) {
        struct phase phases[MOST_BOXES];
        for (int b = 0; b < MOST_BOXES; b++)
            phases[b] = (struct phase){(enum shape)draw(0, SHAPES - 1),
                                       (int)draw(0, frame.dims - 1), draw(0, 1)};
        struct operation operation = {.count = draw(0, 3) ? 1 : 2};
        for (int step = 0, steps = (int)draw(1, 48); step < steps && run.count < NODES; step++) {
            for (int b = 0; b < operation.count; b++) {
                operation.boxes[b] = draw_box(&frame, phases[b], step);
                operation.writes[b] = phases[b].writes;
            }
            submit(operation, may_join);
        }
        for (int64_t ends = draw(0, 1) * draw(0, 90); ends > 0; ends--)
            end_one();
        for (int i = 0; !may_join && i < run.count; i++)
            assert_true(run.operations[i].running || must_wait(i));
    }

    while (end_one()) {
    }
    for (int i = 0; i < NODES; i++)
        assert_true(run.operations[i].has_ended);
    graph_wait_all(run.graph);
    dependences_finish(&run.dependences);
    use_pool_destroy(&pool);
    assert_int_equal(counts.entries, 0);
}

static void run_rounds(bool may_join) {
    struct counters counters = {0};
    struct error error;
    run.joins = 0;
    run.graph = graph_open(
        &(struct graph_setup){.workers = 1, .window = 4096, .counters = &counters}, &error);
    assert_non_null(run.graph);
    for (int round = 0; round < ROUNDS; round++)
        run_round(may_join);
    graph_stop(run.graph);
    graph_free(run.graph);
}

static void test_a_node_waits_for_exactly_its_conflicts(void **state) {
    run_rounds(false);
}

static void test_joins_keep_every_dependence(void **state) {
    run_rounds(true);
    assert_true(run.joins > ROUNDS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_node_waits_for_exactly_its_conflicts),
        cmocka_unit_test(test_joins_keep_every_dependence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
