/* Launches a schedule's kernel, with its macros, arguments and grid. */
#include "kernels/schedule.h"

enum { A, B, C };

/* The files of cuda/, which the build embeds. The last entry has no name. */
extern const tsr_include gemm_sources[];

/* Blocks that run at one time should cover about a square of C. */
enum { BAND_ROWS = 2048 };

tsr_code schedule_code(void) {
    size_t count = 0;
    while (gemm_sources[count].name)
        count++;
    return (tsr_code){.header = {sizeof(tsr_code), TSR_SITE},
                      .source = "#include \"gemm.cu\"\n",
                      .includes = TSR_ARRAY(gemm_sources, count)};
}

void schedule_defines(const struct schedule *s, const struct product *p,
                      tsr_define defines[SCHEDULE_DEFINES]) {
    bool hopper = s->path == PATH_WGMMA;
    const tsr_define all[] = {
        {"TILE_M", s->tile_m},
        {"TILE_N", s->tile_n},
        {"TILE_K", s->tile_k},
        {"STAGES", s->stages},
        {"WARPS_M", s->warps_m},
        {"WARPS_N", s->warps_n},
        {"SWIZZLE", s->swizzle},
        {"PADDING", s->padding},
        {"TEAMS", s->teams},
        {"CLUSTER", s->cluster},
        {"SPLIT", s->split},
        {"BAND", max64(BAND_ROWS / (s->tile_m * s->cluster), 1)},
        {"STORE_BOXES", hopper ? schedule_store_boxes(s, p) : 0},
        {"HELD_BOXES", hopper ? schedule_held_boxes(s, p) : 0},
        {"SHARED_BYTES", schedule_resources(s, p).shared},
        {"INPUT_DTYPE", p->input},
        {"OUTPUT_DTYPE", p->output},
        {"TRANSPOSE_A", p->a.transposed},
        {"TRANSPOSE_B", p->b.transposed},
        {"BIAS", p->bias != NULL},
        {"ACTIVATION", p->activation},
        {"READS_C", hopper && schedule_reads_c(p)},
        {"RAGGED", hopper && schedule_is_ragged(p)},
    };
    _Static_assert(COUNT_OF(all) == SCHEDULE_DEFINES, "the header must count them");
    memcpy(defines, all, sizeof all);
}

int64_t schedule_blocks(const struct schedule *s, const struct product *p) {
    int64_t rows = (p->m - 1) / (s->tile_m * s->cluster) + 1;
    return rows * s->cluster * s->split * ((p->n - 1) / s->tile_n + 1);
}

/* A box is no taller than its matrix. TMA is slow to fill rows with zeros, and the sums of those
 * rows would never be stored. */
static int box_rows(int64_t side, bool rows_are_k) {
    return rows_are_k ? LOAD_SIDE : (int)min64(side, LOAD_SIDE);
}

static tsr_status make_maps(tsr_call *call, const struct schedule *s, const struct product *p,
                            struct problem *problem, tsr_tensor_map *maps) {
    /* The map covers only whole 16-byte chunks of each row. The kernel stores the rest without
     * TMA. */
    tsr_view c = problem->c;
    int chunk = 16 / c.element_size;
    if (problem->n > chunk) c.hi[1] -= problem->n % chunk;

    const tsr_view *views[] = {&problem->a, &problem->b, &c};
    int rows[] = {box_rows(p->m, p->a.transposed), box_rows(p->n, !p->b.transposed), STORE_ROWS};
    problem->stage_bytes = (s->tile_m * rows[A] + s->tile_n * rows[B]) / LOAD_SIDE * 128;
    tsr_status status = TSR_OK;
    for (int i = A; !status && i <= C; i++)
        status = tsr_call_tensor_map(call, &maps[i], .view = views[i], .swizzle = 128,
                                     .box = TSR_SHAPE(rows[i], 128 / views[i]->element_size));
    return status;
}

static tsr_view slice(tsr_view view, int dim, int64_t start, int64_t count) {
    view.data = (char *)view.data + start * view.stride[dim] * view.element_size;
    view.lo[dim] += start;
    view.hi[dim] = view.lo[dim] + count;
    return view;
}

/* Launches the kernel for `columns` columns of C, starting at `left`. They are a strip unless
 * `left` is 0. */
static tsr_status launch_columns(const struct schedule *s, struct product p, int64_t left,
                                 int64_t columns, tsr_call *call) {
    p.n = columns;
    struct problem problem = {
        .a = tsr_call_view(call, A),
        .b = slice(tsr_call_view(call, B), !p.b.transposed, left, columns),
        .c = slice(tsr_call_view(call, C), 1, left, columns),
        .bias = p.bias ? p.bias + (size_t)left * tsr_dtype_size(p.output) : NULL,
        .m = (int)p.m,
        .n = (int)p.n,
        .k = (int)p.k,
        .alpha = (float)p.alpha,
        .beta = (float)p.beta,
        .is_strip = left > 0,
    };
    bool hopper = s->path == PATH_WGMMA;
    tsr_tensor_map maps[3];
    tsr_status status = hopper ? make_maps(call, s, &p, &problem, maps) : TSR_OK;
    if (status) return status;

    tsr_value args[] = {TSR_VALUE(problem), TSR_VALUE(maps[A]), TSR_VALUE(maps[B]),
                        TSR_VALUE(maps[C])};
    tsr_define defines[SCHEDULE_DEFINES];
    schedule_defines(s, &p, defines);
    struct resources resources = schedule_resources(s, &p);
    /* A strip has a block for each tile, which starts wherever a multiprocessor falls idle. */
    return tsr_call_kernel(
        call, .grid = TSR_SHAPE(schedule_blocks(s, &p)), .block = TSR_SHAPE(resources.threads),
        .cluster = TSR_SHAPE(s->cluster * s->split), .shared = (size_t)resources.shared,
        .persistent = hopper && s->split == 1 && !problem.is_strip,
        .defines = TSR_ARRAY(defines, SCHEDULE_DEFINES),
        .args = TSR_ARRAY(args, hopper ? COUNT_OF(args) : 1), .starts_early = hopper);
}

tsr_status schedule_launch(const struct schedule *s, const struct product *p, tsr_call *call) {
    struct strip strip = schedule_strip(s, p, tsr_call_gpu(call));
    int64_t left = p->n - strip.columns;
    tsr_status status = launch_columns(s, *p, 0, left, call);
    if (status || !strip.schedule) return status;
    return launch_columns(strip.schedule, *p, left, strip.columns, call);
}
