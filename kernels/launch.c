/* Runs a schedule: the macros, arguments and launch shape of its kernel. */
#include "kernels/schedule.h"

enum { A, B, C };

/* The files of device/, up to one with no name. */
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
        {"BAND", max64(BAND_ROWS / (s->tile_m * s->cluster), 1)},
        {"STORE_BOXES", hopper ? schedule_store_boxes(s, p) : 0},
        {"HELD_BOXES", hopper ? schedule_held_boxes(s, p) : 0},
        {"SHARED_BYTES", schedule_demand(s, p).shared},
        {"INPUT_DTYPE", p->input},
        {"OUTPUT_DTYPE", p->output},
        {"TRANSPOSE_A", p->a.transposed},
        {"TRANSPOSE_B", p->b.transposed},
        {"BIAS", p->bias != NULL},
        {"ACTIVATION", p->activation},
    };
    _Static_assert(COUNT_OF(all) == SCHEDULE_DEFINES, "the header must count them");
    memcpy(defines, all, sizeof all);
}

int64_t schedule_blocks(const struct schedule *s, const struct product *p) {
    int64_t rows = (p->m - 1) / (s->tile_m * s->cluster) + 1;
    return rows * s->cluster * ((p->n - 1) / s->tile_n + 1);
}

static tsr_status make_maps(tsr_call *call, const struct problem *problem, tsr_tensor_map *maps) {
    /* The kernel stores what is past the last whole 16 bytes of a row by itself. */
    tsr_view c = problem->c;
    int chunk = 16 / c.element_size;
    if (problem->n > chunk) c.hi[1] -= problem->n % chunk;

    const tsr_view *views[] = {&problem->a, &problem->b, &c};
    tsr_status status = TSR_OK;
    for (int i = A; !status && i <= C; i++)
        status = tsr_call_tensor_map(
            call, &maps[i], .view = views[i], .swizzle = 128,
            .box = TSR_SHAPE(i == C ? STORE_ROWS : LOAD_SIDE, 128 / views[i]->element_size));
    return status;
}

tsr_status schedule_launch(const struct schedule *s, const struct product *p, tsr_call *call) {
    struct problem problem = {
        .a = tsr_call_view(call, A),
        .b = tsr_call_view(call, B),
        .c = tsr_call_view(call, C),
        .bias = p->bias,
        .m = (int)p->m,
        .n = (int)p->n,
        .k = (int)p->k,
        .alpha = (float)p->alpha,
        .beta = (float)p->beta,
    };
    bool hopper = s->path == PATH_WGMMA;
    tsr_tensor_map maps[3];
    tsr_status status = hopper ? make_maps(call, &problem, maps) : TSR_OK;
    if (status) return status;

    tsr_value args[] = {TSR_VALUE(problem), TSR_VALUE(maps[A]), TSR_VALUE(maps[B]),
                        TSR_VALUE(maps[C])};
    tsr_define defines[SCHEDULE_DEFINES];
    schedule_defines(s, p, defines);
    struct demand demand = schedule_demand(s, p);
    return tsr_call_kernel(
        call, .grid = TSR_SHAPE(schedule_blocks(s, p)), .block = TSR_SHAPE(demand.threads),
        .cluster = TSR_SHAPE(s->cluster), .shared = (size_t)demand.shared, .persistent = hopper,
        .defines = TSR_ARRAY(defines, SCHEDULE_DEFINES),
        .args = TSR_ARRAY(args, hopper ? COUNT_OF(args) : 1), .starts_early = hopper);
}
