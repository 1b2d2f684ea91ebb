/* The pool of destroyed regions' roots, which new regions of the same fields and shape take over.
 *
 * A root that is taken over keeps its fields' instances and reduction buffers, and its `storage`
 * number. So a loop that makes and destroys regions allocates nothing, finds its recordings, and
 * gives the GPU the same work on the same memory. The new region's nodes follow the old one's as
 * any writer follows readers. To the other ranks the root is exactly like a new one, so the pool is
 * private to the rank.
 *
 * Roots of the same fields and shape are a class, or on several ranks those that were also first
 * cut in the same way. A class is kept only once the program has made a region of it after
 * destroying one, so shapes that never return take no room. A new region gets the class's oldest
 * root, which makes a loop's iterations use the same roots in the same places.
 *
 * Pooled and live memory together stay within the most that has been live, plus a margin. So the
 * pool shrinks as other data grows. The margin is small, and widens only when a root is missed that
 * was dropped for lack of room. */
#include "runtime/context/context.h"
#include "runtime/handles/handles.h"

enum {
    LEAST_MARGIN = 1 << 20,
    SMALL_MARGIN = 16 << 20, /* the margin may grow to this, or else to the peak of live memory */
    ROOT_BYTES = 2048,       /* roughly what a root takes without its instances */
    CLASSES_KEPT = 1024,
    MOST_PATIENCE = 63,
    BUSY_A_WORKER = 4
};

struct root_class {
    VEC(struct root *) ready; /* a heap, with the lowest `storage` first */
    VEC(struct root *) busy;  /* in the order of their destruction; see `busy_limit` */
    bool repeats;
    int64_t dropped, dropped_bytes;   /* roots that had no room, and the size of the last */
    struct root_class *older, *newer; /* among the classes that have roots */
};

/* ---- A class ---- */

static void ready_push(struct root_class *class, struct root *root) {
    VEC_PUSH(&class->ready, root);
    struct root **heap = class->ready.at;
    size_t at = class->ready.count - 1;
    for (; at && heap[(at - 1) / 2]->storage > root->storage; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = root;
}

static struct root *ready_pop(struct root_class *class) {
    struct root **heap = class->ready.at;
    struct root *lowest = heap[0];
    size_t count = --class->ready.count;
    struct root *last = heap[count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1]->storage < heap[child]->storage;
        if (last->storage < heap[child]->storage) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return lowest;
}

static struct root *busy_pop(struct root_class *class) {
    struct root *first = class->busy.at[0];
    class->busy.count--;
    memmove((void *)class->busy.at, (void *)(class->busy.at + 1),
            class->busy.count * sizeof(struct root *));
    return first;
}

static bool class_is_empty(const struct root_class *class) {
    return !class->ready.count && !class->busy.count;
}

static void class_unlist(struct root_pool *pool, const struct root_class *class) {
    *(class->older ? &class->older->newer : &pool->oldest) = class->newer;
    *(class->newer ? &class->newer->older : &pool->newest) = class->older;
}

static void class_list_as_newest(struct root_pool *pool, struct root_class *class) {
    class->older = pool->newest;
    class->newer = NULL;
    *(pool->newest ? &pool->newest->newer : &pool->oldest) = class;
    pool->newest = class;
}

/* Accounts for a root that has just left its class. */
static struct root *leave(struct root_pool *pool, const struct root_class *class,
                          struct root *root) {
    pool->bytes -= root->pooled.bytes;
    pool->count--;
    if (class_is_empty(class)) class_unlist(pool, class);
    return root;
}

static void drop_one(struct root_pool *pool, struct root_class *class) {
    struct root *root =
        class->ready.count ? class->ready.at[--class->ready.count] : busy_pop(class);
    class->dropped++;
    class->dropped_bytes = root->pooled.bytes + ROOT_BYTES;
    root_destroy(leave(pool, class, root));
}

static void class_drop(void *pool, void *object) {
    struct root_class *class = object;
    while (!class_is_empty(class))
        drop_one(pool, class);
    VEC_FREE(&class->ready);
    VEC_FREE(&class->busy);
    free(class);
}

/* ---- The pool's size ---- */

static int64_t live_bytes(const tsr_runtime *rt) {
    const struct memory *memory = &rt->data->memory;
    int64_t host = atomic_load_explicit(&memory->host_in_use, memory_order_relaxed);
    return max64(host + memory->gpu_in_use - rt->objects->pool.bytes, 0);
}

static int64_t pool_size(const struct root_pool *pool) {
    return pool->bytes + pool->count * ROOT_BYTES;
}

static void shrink_to(struct root_pool *pool, int64_t room) {
    while (pool->oldest && pool_size(pool) > room)
        drop_one(pool, pool->oldest);
}

void root_pool_make_room(tsr_runtime *rt, int64_t expected) {
    struct root_pool *pool = &rt->objects->pool;
    int64_t live = live_bytes(rt);
    pool->peak_live = max64(pool->peak_live, live);
    shrink_to(pool, max64(pool->peak_live - live - expected, 0) + pool->margin);
}

void root_pool_note_wait(tsr_runtime *rt) {
    struct root_pool *pool = &rt->objects->pool;
    if (pool_size(pool) <= LEAST_MARGIN || pool->idle_waits++ < pool->patience) return;
    pool->peak_live = live_bytes(rt);
    pool->margin = LEAST_MARGIN;
    pool->was_emptied = true;
    shrink_to(pool, LEAST_MARGIN);
}

/* The pool should have kept a root of this class. */
static void note_miss(struct root_pool *pool, struct root_class *class) {
    class->dropped--;
    if (pool->was_emptied)
        pool->patience = (int)min64(2 * pool->patience + 1, MOST_PATIENCE);
    else
        pool->margin =
            min64(pool->margin + class->dropped_bytes, max64(SMALL_MARGIN, pool->peak_live));
    pool->was_emptied = false;
}

/* ---- Taking and giving ---- */

void root_pool_open(tsr_runtime *rt) {
    rt->objects->pool = (struct root_pool){
        .is_enabled = rt->settings.reuse && !rt->settings.graph,
        .classes = {.limit = CLASSES_KEPT, .drop = class_drop, .context = &rt->objects->pool},
        .margin = LEAST_MARGIN};
}

void root_pool_close(tsr_runtime *rt) {
    rt->objects->pool.is_enabled = false;
    cache_clear(&rt->objects->pool.classes);
}

struct root *root_pool_take(tsr_runtime *rt, struct digest key) {
    struct root_pool *pool = &rt->objects->pool;
    struct root_class *class = cache_find(&pool->classes, key);
    if (!class) return NULL;
    class->repeats = true;
    while (class->busy.count && node_ended(rt->graph, class->busy.at[0]->pooled.last_task))
        ready_push(class, busy_pop(class));
    if (class->ready.count) return leave(pool, class, ready_pop(class));
    if (class->busy.count && class->busy.count > class->busy.at[0]->pooled.busy_limit)
        return leave(pool, class, busy_pop(class));
    if (class->dropped) note_miss(pool, class);
    return NULL;
}

/* A region that takes over a root must wait for the tasks that still use it. If those are long, and
 * too few to fill the workers, a loop's independent iterations should run side by side instead. So
 * this many such roots are passed over. */
static size_t busy_limit(const tsr_runtime *rt, const struct root *root, node_id last_task) {
    if (last_task < root->first_node || node_ended(rt->graph, last_task)) return 0;
    int64_t pieces = max64(root->most_pieces / rt->rank_count, 1);
    return (size_t)((rt->workers - 1) / pieces * BUSY_A_WORKER);
}

void root_pool_give(tsr_runtime *rt, struct root *root) {
    struct root_pool *pool = &rt->objects->pool;
    struct root_class *class = cache_find(&pool->classes, root->class_key);
    if (!class && pool->is_enabled)
        cache_insert(&pool->classes, root->class_key, NEW(struct root_class), 1);
    pool->peak_live = max64(pool->peak_live, live_bytes(rt));
    if (!class || !class->repeats) {
        root_destroy(root);
        return;
    }
    node_id last_task = graph_last_long_task(rt->graph);
    root->pooled =
        (struct pooled){.last_task = last_task, .busy_limit = busy_limit(rt, root, last_task)};
    for (int f = 0; f < root->all->count; f++)
        root->pooled.bytes += field_reset(root->all->at[f]);

    if (!class_is_empty(class)) class_unlist(pool, class);
    class_list_as_newest(pool, class);
    if (root->pooled.busy_limit)
        VEC_PUSH(&class->busy, root);
    else
        ready_push(class, root);
    pool->bytes += root->pooled.bytes;
    pool->count++;
    pool->idle_waits = 0;
    root_pool_make_room(rt, 0);
}
