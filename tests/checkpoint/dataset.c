/* See dataset.h. */
#include "tests/checkpoint/dataset.h"

#include <stdlib.h>

static const struct region_spec {
    const char *name;
    tsr_coords shape;
    int field_count;
    tsr_field fields[10];
} region_specs[DATASET_REGIONS] = {
    {"types",
     {1, {211}},
     10,
     {{"f16", TSR_F16, 2},
      {"bf16", TSR_BF16, 2},
      {"f32", TSR_F32, 4},
      {"f64", TSR_F64, 8},
      {"i8", TSR_I8, 1},
      {"u8", TSR_U8, 1},
      {"i32", TSR_I32, 4},
      {"i64", TSR_I64, 8},
      {"range", TSR_RANGE, 16},
      {"odd", TSR_OPAQUE, 3}}},
    {"plane", {2, {131, 127}}, 1, {{"value", TSR_F32, 4}}},
    {"cube", {3, {5, 7, 3}}, 2, {{"x", TSR_F64, 8}, {"cell", TSR_OPAQUE, 24}}},
    {"four", {4, {2, 11, 29, 27}}, 1, {{"value", TSR_OPAQUE, 5}}},
    {"empty", {2, {4, 0}}, 2, {{"x", TSR_I32, 4}, {"range", TSR_RANGE, 16}}},
    {"scalar", {1, {1}}, 1, {{"value", TSR_I64, 8}}},
    {"pages", {2, {3, 5}}, 1, {{"value", TSR_OPAQUE, TSR_MAX_ELEMENT}}},
};

struct fill_args {
    int seed, region;
};

static unsigned char byte_at(struct fill_args fill_args, int field, int64_t offset) {
    uint64_t mixed = (uint64_t)(offset * 131 + field * 11 + fill_args.region + 1) * fill_args.seed;
    return (unsigned char)(mixed * 0x9e3779b97f4a7c15U >> 56);
}

static tsr_status fill(tsr_call *call) {
    const struct fill_args *fill_args = tsr_call_args(call);
    const struct region_spec *region_spec = &region_specs[fill_args->region];
    tsr_elements all = tsr_call_elements(call, 0);
    for (int f = 0; f < region_spec->field_count; f++) {
        tsr_view view = tsr_call_field(call, 0, region_spec->fields[f].name);
        for (const tsr_range *run = all.runs; run < all.runs + all.run_count; run++) {
            int64_t first = tsr_view_offset(
                &view, tsr_coordinate(&all, run->lo, 0), tsr_coordinate(&all, run->lo, 1),
                tsr_coordinate(&all, run->lo, 2), tsr_coordinate(&all, run->lo, 3));
            unsigned char *bytes = (unsigned char *)view.data + first * view.element_size;
            for (int64_t b = 0; b < (run->hi - run->lo) * view.element_size; b++)
                bytes[b] = byte_at(*fill_args, f, run->lo * view.element_size + b);
        }
    }
    return TSR_OK;
}

struct dataset dataset_create(tsr_runtime *rt) {
    struct dataset dataset = {.rt = rt};
    for (int r = 0; r < DATASET_REGIONS; r++)
        dataset.regions[r] = tsr_region_create(
            rt, .name = region_specs[r].name, .shape = region_specs[r].shape,
            .fields = TSR_ARRAY(region_specs[r].fields, region_specs[r].field_count));
    return dataset;
}

void dataset_destroy(const struct dataset *dataset) {
    for (int r = 0; r < DATASET_REGIONS; r++)
        tsr_region_destroy(dataset->regions[r]);
}

/* `first` along the first dimension, and `rest` along the others. */
static tsr_coords along(const tsr_region *region, int64_t first, int64_t rest) {
    return (tsr_coords){tsr_region_hi(region).count, {first, rest, rest, rest}};
}

void dataset_fill(const struct dataset *dataset, int seed) {
    tsr_task *task = tsr_task_create(dataset->rt, .name = "fill", .cpu = fill);
    for (int r = 0; r < DATASET_REGIONS; r++) {
        tsr_region *region = dataset->regions[r];
        struct fill_args fill_args = {seed, r};
        tsr_partition *blocks = tsr_partition_create(region, .blocks = along(region, 2, 2));
        tsr_index_launch(dataset->rt, .task = task, .args = TSR_VALUE(fill_args),
                         .access = TSR_ACCESS(TSR_WRITE(blocks)));
    }
}

bool dataset_holds(const struct dataset *dataset, int seed) {
    bool holds = true;
    for (int r = 0; r < DATASET_REGIONS; r++)
        for (int f = 0; f < region_specs[r].field_count; f++) {
            const tsr_field *field = &region_specs[r].fields[f];
            int64_t size = tsr_region_count(dataset->regions[r]) * (int64_t)field->size;
            unsigned char *bytes = calloc(1, size + 1);
            holds &= !tsr_region_read(tsr_fields(dataset->regions[r], field->name), bytes, size);
            for (int64_t b = 0; b < size; b++)
                holds &= bytes[b] == byte_at((struct fill_args){seed, r}, f, b);
            free(bytes);
        }
    return holds;
}

static tsr_partition *cut_region(tsr_runtime *rt, tsr_region *region, enum cut cut) {
    static const char *const specs[] = {"b", "*,b", "b,*,*", "*,*,b,*"};
    tsr_coords lo = tsr_region_lo(region), hi = tsr_region_hi(region), half = hi;
    half.at[0] /= 2;
    if (cut == CUT_GRID) return tsr_partition_create(region, .blocks = along(region, 3, 4));
    if (cut == CUT_HALOS || (cut == CUT_PERIODIC && tsr_region_count(region)))
        return tsr_partition_create(region, .blocks = along(region, 2, 2),
                                    .halo = along(region, 1, 1), .periodic = cut == CUT_PERIODIC);
    if (cut == CUT_CYCLIC)
        return tsr_partition_create(region, .tile = along(region, 2, 8),
                                    .cyclic = along(region, 3, 1));
    if (cut == CUT_SHARDS)
        return tsr_shard(region, tsr_mesh_create(rt, .axes = TSR_AXES({"a", 2}, {"b", 3})),
                         specs[hi.count - 1]);
    if (cut == CUT_BOXES)
        return tsr_partition_create(region, .boxes = TSR_BOXES({lo, half}, {lo, half}));
    return tsr_partition_create(region, .blocks = along(region, 5, 1));
}

tsr_list dataset_cut(struct dataset *dataset, enum cut cut) {
    for (int r = 0; r < DATASET_REGIONS; r++) {
        tsr_region *region = dataset->regions[r];
        dataset->tensors[r] = cut == CUT_NONE
                                  ? TSR_TENSOR(NULL, region)
                                  : TSR_TENSOR(NULL, cut_region(dataset->rt, region, cut));
    }
    return TSR_ARRAY(dataset->tensors, DATASET_REGIONS);
}
