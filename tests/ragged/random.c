/* Seeded programs on ragged partitions, against a serial model of lists.
 *
 * Usage: ragged-random FIRST_SEED LAST_SEED CHECKPOINT_PATH
 *
 * tests/programs/random mixes ragged partitions with all else. These programs use nothing but them,
 * and so add longer lists, checkpoints, and several appends by one point.
 *
 * Each launch takes one piece or none, and appends to one partition. A point hashes its piece in
 * order, and derives from the hash what it leaves in the piece and what it appends. So one element
 * that is lost, stale or out of order changes all that follows.
 *
 * A CUDA variant must decide its counts on the host, so the counts follow from lengths alone, and
 * the values and the scattered destinations from the hash. With ON_STAND_INS, the tasks have such a
 * variant, and the mapper picks between the two. */
#include "tests/programs/job.h"

#ifdef ON_STAND_INS
#include "tests/gpu/stand_in/stand_in.h"
#endif

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_mapper.h>
#include <tsr_runtime.h>

enum { LISTS = 2, MOST_PIECES = 27, MOST_POINTS = 27, CALLS = 40, PARTS = 3, NONE = -1 };

struct tag {
    uint8_t bytes[5];
};

struct list {
    int64_t length;
    uint64_t *ids;
};

struct lists {
    tsr_partition *handle;
    tsr_coords grid;
    int count;
    struct list pieces[MOST_PIECES];
};

/* A launch's arguments. */
struct step {
    uint64_t salt;
    int64_t privilege; /* of access 0 */
    int64_t shift;     /* of its projection along the first axis, which does not wrap */
    int64_t reach;     /* of access 1; NONE for any piece */
    int64_t only;      /* the one piece that access 1 has, or NONE */
    int64_t dims, grid[TSR_MAX_DIMS]; /* of access 1 */
};

static tsr_runtime *rt;
static uint64_t state;

static uint64_t mix(uint64_t a, uint64_t b) {
    uint64_t bits = (a ^ a >> 29) * 0x9e3779b97f4a7c15U + b;
    bits = (bits ^ bits >> 32) * 0xbf58476d1ce4e5b9U;
    return bits ^ bits >> 31;
}

static int draw(int count) {
    return (int)((state = mix(state, 1)) % (uint64_t)count);
}

/* ---- What a point does ---- */

static struct tag tag_of(uint64_t id) {
    struct tag tag;
    id = mix(id, 5);
    memcpy(&tag, &id, sizeof tag);
    return tag;
}

static int64_t new_length(const struct step *step, int64_t point, int64_t length) {
    uint64_t bits = mix(step->salt, (uint64_t)(point + length));
    if (bits % 40 == 0) return 3000 + (int64_t)(bits >> 8) % 9000;
    return bits % 5 == 0 ? 0 : length / 2 + (int64_t)(bits >> 8 & 15);
}

static int64_t part_length(const struct step *step, int64_t point, int64_t length, int part) {
    uint64_t bits = mix(step->salt + (uint64_t)part, (uint64_t)(point + length));
    return bits % 3 == 0 ? 0 : (int64_t)(bits >> 8) % (bits % 50 == 1 ? 5000 : 12);
}

static int32_t destination(const struct step *step, int64_t point, uint64_t bits) {
    if (step->only != NONE) return (int32_t)step->only;
    int64_t piece = 0;
    for (int64_t d = step->dims - 1, stride = 1; d >= 0; stride *= step->grid[d--]) {
        int64_t extent = step->grid[d];
        bits = mix(bits, 2);
        int64_t offset = step->reach == NONE
                             ? (int64_t)(bits % 1000)
                             : (int64_t)(bits % (uint64_t)(2 * step->reach + 1)) - step->reach;
        piece += (point / stride + offset + 8 * extent) % extent * stride;
    }
    return (int32_t)piece;
}

static int32_t scattered_to(const struct step *step, int64_t point, uint64_t id) {
    return id % 7 == 0 ? -1 : destination(step, point, id);
}

/* The middle part is scattered, and the others are each appended to one piece. */
static bool is_scattered(int part) {
    return part == 1;
}

struct array {
    uint64_t *ids;
    struct tag *tags;
    int64_t length;
};

/* One piece of a point's work, which a CUDA variant enqueues. `hash` is the call's scratch. */
struct kernel {
    enum { HASH, SET } kind;
    struct step step;
    int64_t point, part;
    struct array array;
    int32_t *to;
    uint64_t *hash;
};

static void kernel_run(const void *argument) {
    const struct kernel *kernel = argument;
    const struct array *array = &kernel->array;
    if (kernel->kind == HASH) *kernel->hash = mix(kernel->step.salt, (uint64_t)kernel->point);
    for (int64_t i = 0; i < array->length; i++) {
        if (kernel->kind == HASH) {
            struct tag tag = tag_of(array->ids[i]);
            REQUIRE(!memcmp(&tag, &array->tags[i], sizeof tag));
            *kernel->hash = mix(*kernel->hash, array->ids[i]);
            continue;
        }
        array->ids[i] = mix(*kernel->hash + (uint64_t)kernel->part, (uint64_t)i);
        array->tags[i] = tag_of(array->ids[i]);
        int32_t to = kernel->to ? scattered_to(&kernel->step, kernel->point, array->ids[i]) : -1;
        if (to != -1) kernel->to[i] = to;
    }
}

static void enqueue(tsr_call *call, const struct kernel *kernel) {
#ifdef ON_STAND_INS
    if (tsr_call_cuda_stream(call)) {
        stand_in_launch(tsr_call_cuda_stream(call), kernel_run, kernel, sizeof *kernel);
        return;
    }
#endif
    (void)call;
    kernel_run(kernel);
}

static struct array array_from(tsr_call *call, int access, int64_t first) {
    tsr_view ids = tsr_call_view(call, access);
    if (first >= ids.hi[0]) return (struct array){0};
    return (struct array){(uint64_t *)ids.data + first,
                          (struct tag *)tsr_call_field(call, access, "tag").data + first,
                          ids.hi[0] - first};
}

static bool has_piece(const struct step *step, const tsr_coords *grid, int64_t point) {
    int64_t rest = 1;
    for (int d = 1; d < grid->count; d++)
        rest *= grid->at[d];
    return point / rest + step->shift < grid->at[0];
}

static tsr_status work(tsr_call *call) {
    const struct step *step = tsr_call_args(call);
    const tsr_coords *grid = tsr_call_user(call);
    int64_t point = tsr_call_point_index(call);
    struct kernel kernel = {HASH, *step, point, .array = array_from(call, 0, 0),
                            .hash = tsr_call_scratch(call, sizeof(uint64_t))};
    int64_t length = kernel.array.length;
    enqueue(call, &kernel);
    kernel.kind = SET;
    if (step->privilege != TSR_PRIVILEGE_READ && has_piece(step, grid, point)) {
        tsr_call_resize(call, 0, new_length(step, point, length));
        kernel.part = PARTS;
        kernel.array = array_from(call, 0, length);
        enqueue(call, &kernel);
    }
    for (int part = 0; part < PARTS; part++) {
        int64_t count = part_length(step, point, length, part);
        kernel.part = part;
        kernel.to = is_scattered(part) ? tsr_call_scatter(call, 1, count) : NULL;
        if (!is_scattered(part)) {
            int32_t to = destination(step, point, step->salt + (uint64_t)(point * PARTS + part));
            REQUIRE(tsr_call_append(call, 1, to, count) == tsr_call_view(call, 1).data);
        }
        kernel.array = array_from(call, 1, 0);
        REQUIRE(kernel.array.length == count);
        enqueue(call, &kernel);
    }
    return TSR_OK;
}

/* ---- The model ---- */

static void push(struct list *list, uint64_t id) {
    if (!(list->length & (list->length - 1)) || !list->ids)
        list->ids = realloc(list->ids, 2 * (size_t)(list->length + 1) * sizeof id);
    REQUIRE(list->ids);
    list->ids[list->length++] = id;
}

static void model_point(const struct step *step, int64_t point, struct list *own,
                        struct list *arrivals) {
    if (own && step->privilege == TSR_PRIVILEGE_WRITE) own->length = 0;
    int64_t length = own ? own->length : 0;
    uint64_t hash = mix(step->salt, (uint64_t)point);
    for (int64_t i = 0; i < length; i++)
        hash = mix(hash, own->ids[i]);
    if (own && step->privilege != TSR_PRIVILEGE_READ) {
        int64_t wanted = new_length(step, point, length);
        if (wanted < length) own->length = wanted;
        while (own->length < wanted)
            push(own, mix(hash + PARTS, (uint64_t)(own->length - length)));
    }
    for (int part = 0; part < PARTS; part++) {
        for (int64_t i = 0; i < part_length(step, point, length, part); i++) {
            uint64_t id = mix(hash + (uint64_t)part, (uint64_t)i);
            int32_t to =
                is_scattered(part)
                    ? scattered_to(step, point, id)
                    : destination(step, point, step->salt + (uint64_t)(point * PARTS + part));
            if (to != -1) push(&arrivals[to], id);
        }
    }
}

/* `single` is the piece of a single task, or NONE. */
static void model_launch(const struct step *step, struct lists *from, struct lists *to,
                         int single) {
    struct list arrivals[MOST_PIECES] = {0};
    int64_t offset = step->shift * (from->count / from->grid.at[0]);
    if (single != NONE) model_point(step, 0, &from->pieces[single], arrivals);
    for (int point = 0; single == NONE && point < from->count; point++)
        model_point(step, point,
                    point + offset < from->count ? &from->pieces[point + offset] : NULL, arrivals);
    for (int piece = 0; piece < to->count; piece++) {
        for (int64_t i = 0; i < arrivals[piece].length; i++)
            push(&to->pieces[piece], arrivals[piece].ids[i]);
        free(arrivals[piece].ids);
    }
}

/* ---- The calls ---- */

static tsr_list draw_ranks(int *ranks, int count) {
    bool is_given = draw(3) == 0;
    for (int i = 0; i < count; i++)
        ranks[i] = draw(1000) % tsr_rank_count(rt);
    return is_given ? TSR_ARRAY(ranks, count) : (tsr_list){0};
}

static void create(struct lists *lists, const char *name) {
    int ranks[MOST_PIECES];
    lists->handle = tsr_ragged_create(
        rt, .name = name, .grid = lists->grid, .ranks = draw_ranks(ranks, lists->count),
        .fields = TSR_FIELDS(TSR_FIELD("id", TSR_U64), TSR_STRUCT("tag", struct tag)));
}

static tsr_region *piece_of(const struct lists *lists, int64_t number) {
    tsr_coords point = lists->grid;
    for (int d = point.count - 1; d >= 0; number /= lists->grid.at[d--])
        point.at[d] = number % lists->grid.at[d];
    return tsr_piece(lists->handle, point);
}

static void launch(struct lists *from, struct lists *to) {
    int single = draw(6) ? NONE : draw(from->count);
    struct step step = {mix(state, 3), 1 + draw(3), .reach = NONE, .only = NONE,
                        .dims = to->grid.count};
    memcpy(step.grid, to->grid.at, sizeof step.grid);
    if (single == NONE && draw(4) == 0) step.shift = 1;
    if (single == NONE && from == to && draw(3)) step.reach = draw(3);
    if (step.reach == NONE && draw(5) == 0) step.only = draw(to->count);

    tsr_projection shifted = {sizeof shifted, .shift = {from->grid.count, {step.shift}}};
    tsr_access accesses[] = {{TSR_TARGET(from->handle), (tsr_privilege)step.privilege,
                              .projection = step.shift ? &shifted : NULL},
                             step.reach == NONE ? TSR_APPEND(to->handle)
                                                : TSR_APPEND_NEAR(to->handle, step.reach)};
    if (single != NONE) accesses[0].target = TSR_TARGET(piece_of(from, single));
    if (step.only != NONE) accesses[1] = TSR_APPEND(piece_of(to, step.only));

    int ranks[MOST_POINTS];
    tsr_launch_desc desc = {{sizeof desc, TSR_SITE},
                            tsr_task_create(rt, .name = "work", .cpu = work,
                                            .cuda = tsr_has_gpu(rt) ? work : NULL,
                                            .user = &from->grid),
                            TSR_VALUE(step),
                            TSR_ARRAY(accesses, 2),
                            .ranks = draw_ranks(ranks, single == NONE ? from->count : 1),
                            .tag = (uint64_t)draw(3)};
    for (int times = draw(4) ? 1 : 5; times > 0; times--) {
        REQUIRE(!(single == NONE ? tsr_index_launch : tsr_launch)(rt, &desc));
        model_launch(&step, from, to, single);
    }
}

static void compare(const struct lists *lists) {
    int64_t lengths[MOST_PIECES];
    REQUIRE(!tsr_ragged_lengths(lists->handle, lengths, (size_t)lists->count));
    tsr_region *flat = tsr_ragged_flatten(tsr_fields(lists->handle, "id"));
    size_t size = (size_t)tsr_region_count(flat) * sizeof(uint64_t);
    uint64_t *ids = malloc(size + 1);
    REQUIRE(ids && !tsr_region_read(flat, ids, size) && !tsr_region_destroy(flat));
    const uint64_t *next = ids;
    for (int piece = 0; piece < lists->count; piece++) {
        REQUIRE(lengths[piece] == lists->pieces[piece].length);
        for (int64_t i = 0; i < lengths[piece]; i++)
            REQUIRE(*next++ == lists->pieces[piece].ids[i]);
    }
    free(ids);
}

/* The second partition is restored over its own later contents, and the first into a new one. */
static void save_and_restore(struct lists *lists, const char *path) {
    REQUIRE(!tsr_checkpoint(rt, .path = path,
                            .tensors = TSR_TENSORS(TSR_TENSOR("first", lists[0].handle),
                                                   TSR_TENSOR(NULL, lists[1].handle))));
    struct step step = {1, TSR_PRIVILEGE_READ_WRITE, .only = 0};
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = work, .user = &lists[1].grid),
                     .args = TSR_VALUE(step),
                     .access =
                         TSR_ACCESS(TSR_READ_WRITE(lists[1].handle), TSR_APPEND(lists[1].handle)));
    REQUIRE(!tsr_partition_destroy(lists[0].handle));
    create(&lists[0], "a");
    REQUIRE(!tsr_restore(rt, .path = path,
                         .tensors = TSR_TENSORS(TSR_TENSOR(NULL, lists[1].handle),
                                                TSR_TENSOR("first", lists[0].handle))));
}

static void run_program(int seed, const char *path) {
    static struct lists lists[LISTS];
    state = (uint64_t)seed;
    for (int l = 0; l < LISTS; l++) {
        lists[l] = (struct lists){.grid.count = 1 + draw(3), .count = 1};
        for (int d = 0; d < lists[l].grid.count; d++) {
            int most = (int[]){MOST_PIECES, 5, 3}[lists[l].grid.count - 1];
            lists[l].count *= (int)(lists[l].grid.at[d] = 1 + draw(most));
        }
        create(&lists[l], l ? "b" : "a");
    }
    for (int call = 0; call < CALLS; call++) {
        int kind = draw(50);
        struct lists *from = &lists[draw(LISTS)];
        if (kind == 0)
            save_and_restore(lists, path);
        else if (kind < 4)
            compare(from);
        else
            launch(from, &lists[draw(LISTS)]);
    }
    for (int l = 0; l < LISTS; l++) {
        compare(&lists[l]);
        REQUIRE(!tsr_partition_destroy(lists[l].handle));
        for (int piece = 0; piece < lists[l].count; piece++)
            free(lists[l].pieces[piece].ids);
    }
    REQUIRE(!tsr_wait(rt));
}

static int choose_variant(void *unused, const tsr_variant_query *query) {
    (void)unused;
    return (int)(mix(query->tag, (uint64_t)query->point_index) % (uint64_t)query->variant_count);
}

int main(int argc, char **argv) {
    static const tsr_mapper mapper =
        TSR_MAPPER_INIT(.name = "mixed", .choose_variant = choose_variant);
    if (argc != 4) return 2;
    rt = tsr_init(.mapper = &mapper);
    for (long seed = strtol(argv[1], NULL, 10); seed <= strtol(argv[2], NULL, 10); seed++) {
        if (tsr_rank(rt) == 0) fprintf(stderr, "seed %ld\n", seed);
        run_program((int)seed, argv[3]);
    }
    return tsr_finalize(rt) != TSR_OK;
}
