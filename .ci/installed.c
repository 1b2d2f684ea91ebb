/* A user's program, built against an installed Tessera as strict C11, as C++ and as CUDA C++.
 * It uses every macro of the data model. */
#include <tsr_kernels.h>
#include <tsr_mapper.h>
#include <tsr_runtime.h>

enum { N = 1000, SIDE = 8 };

static tsr_status count(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0), total = tsr_call_view(call, 1);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        TSR_AT(int64_t, total, 0) += i * TSR_AT(int64_t, x, i);
    return TSR_OK;
}

static bool sum_over_a_mesh(tsr_runtime *rt) {
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 2}, {"tp", 3}));
    tsr_region *x = tsr_region_create(rt, .name = "x", .dtype = TSR_I64, .shape = TSR_SHAPE(N));
    tsr_region *total = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(1));
    int64_t two = 2, got = 0;

    tsr_region_fill(x, TSR_VALUE(two));
    tsr_index_launch(
        rt, .task = tsr_task_create(rt, .name = "count", .cpu = count),
        .access = TSR_ACCESS(TSR_READ(tsr_shard(x, mesh, "dp+tp")), TSR_REDUCE(total, TSR_SUM)));
    tsr_region_read(total, &got, sizeof got);
    return got == N * (N - 1) && tsr_mesh_slice(mesh, "dp", 1);
}

#ifdef __CUDACC__
__global__ void mark_on_device(tsr_view x, tsr_elements elements) {
    int64_t index = elements.runs[blockIdx.x].lo;
    TSR_ELEMENT(int, x, tsr_coordinate(&elements, index, 0), 0) = TSR_AT(int, x, 0, threadIdx.x);
}
#endif

static tsr_status number(tsr_call *call) {
    tsr_view x = tsr_call_field(call, 0, "link");
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        for (int64_t j = x.lo[1]; j < x.hi[1]; j++)
            TSR_ELEMENT(int32_t, x, i, j) = (int32_t)(j * SIDE + i);
    return TSR_OK;
}

static void add(void *to, const void *from, int64_t length) {
    for (int64_t i = 0; i < length; i++)
        ((int32_t *)to)[i] += ((const int32_t *)from)[i];
}

static tsr_status add_one(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        TSR_AT(int32_t, x, i) += 1;
    return TSR_OK;
}

/* Each element links to its mirror image, so the rows' images and preimages are columns. */
static bool follow_links(tsr_runtime *rt) {
    tsr_region *cells = tsr_region_create(rt, .shape = TSR_SHAPE(SIDE, SIDE),
                                          .fields = TSR_FIELDS(TSR_FIELD("link", TSR_I32),
                                                               TSR_FIELD("hits", TSR_I32),
                                                               TSR_STRUCT("extra", tsr_range)));
    tsr_region *hits = tsr_fields(cells, "hits");
    tsr_partition *rows = tsr_partition_create(cells, .tile = TSR_SHAPE(2, SIDE));
    tsr_partition *links = tsr_fields(rows, "link");
    tsr_task *tiled = tsr_task_create(
        rt, .variants = TSR_VARIANTS(
                {.cpu = number, .layouts = TSR_LAYOUTS({.access = 0, .orders = TSR_MORTON})}));
    tsr_index_launch(rt, .task = tiled,
                     .access = TSR_ACCESS(TSR_WRITE(
                         links, TSR_PROJECT(.shift = TSR_POINT(1, 0),
                                            .axes = TSR_POINT(0, TSR_FIXED), .wrap = true))));

    int32_t zero = 0, got[SIDE][SIDE] = {{0}};
    tsr_partition *image = tsr_partition_image(hits, links);
    tsr_partition *preimage = tsr_partition_preimage(hits, links, rows);
    tsr_partition *cross = tsr_partition_union(image, rows);
    tsr_partition *arms =
        tsr_partition_difference(cross, tsr_partition_intersection(preimage, rows));
    tsr_op sum = tsr_op_create(rt, .identity = TSR_BYTES(&zero, sizeof zero), .fold = add);
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = add_one),
                     .access = TSR_ACCESS(TSR_REDUCE(arms, sum, .packed = true)));
    tsr_future_wait(tsr_region_read_async(hits, got, sizeof got));
    tsr_pack_indices(links, links, image);
    tsr_partition_destroy(tsr_partition_by_colour(cells, links, 2));
    return !tsr_region_destroy(cells) && got[1][0] == 0 && got[2][0] == 2;
}

static bool attach_memory(tsr_runtime *rt) {
    int32_t mine[2] = {0, 0}, three = 3, got = 3;
    int first[1] = {0}, is_first = tsr_rank(rt) == 0;
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(2));
    tsr_partition *cells = tsr_partition_create(
        x, .boxes = TSR_BOXES({TSR_POINT(0), TSR_POINT(1)}, {TSR_POINT(1), TSR_POINT(2)}));
    tsr_region *left = tsr_piece(cells, TSR_POINT(0));
    tsr_attachment *attachment =
        is_first ? tsr_attach(x, .buffers = TSR_BUFFERS({.piece = 0, .data = mine}))
                 : tsr_attach(x, .ranks = TSR_ARRAY(first, 1));

    tsr_region_write(left, &three, sizeof three, .ranks = TSR_RANKS(0));
    tsr_copy(tsr_subregion(x, TSR_POINT(1), TSR_POINT(2)), left);
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = add_one),
               .access = TSR_ACCESS(TSR_READ_WRITE(left)));
    tsr_detach(attachment);
    tsr_lease *lease = tsr_acquire(rt, TSR_READ(cells), .ranks = TSR_RANKS(0, 0));
    if (is_first && lease) got = TSR_AT(int32_t, tsr_lease_view(lease, 1), 1);
    return !tsr_release(lease) && !tsr_wait(rt) && got == 3 && mine[0] == 4 * is_first;
}

static bool use_a_file(tsr_runtime *rt) {
    tsr_dtype dtype = TSR_U8;
    tsr_coords shape = TSR_SHAPE(0);
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(SIDE));
    tsr_save(x, .path = "installed.npy");
    tsr_file_describe(rt, &dtype, &shape, .path = "installed.npy");
    return !tsr_load(x, .path = "installed.npy") && dtype == TSR_F32 && shape.at[0] == SIDE;
}

int main(void) {
    tsr_mapper mapper = TSR_MAPPER_INIT(.name = "default");
    tsr_runtime *rt = tsr_init(.mapper = &mapper);
    bool right = sum_over_a_mesh(rt) && follow_links(rt) && attach_memory(rt) && use_a_file(rt);
    return tsr_finalize(rt) != TSR_OK || !right;
}
