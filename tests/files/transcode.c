/* Usage: transcode PATH [reversed | flat]
 * Lists the tensors at PATH. It loads each into blocks of a region, and saves it again with its own
 * shape as 0.npy, 1.npy and so on, or as safetensors if it has 8-bit floats. The region has the
 * described shape, or that shape reversed, or one dimension. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>

static tsr_coords rearranged(tsr_coords shape, const char *how) {
    tsr_coords reversed = shape, flat = TSR_SHAPE(1);
    for (int d = 0; d < shape.count; d++) {
        reversed.at[d] = shape.at[shape.count - 1 - d];
        flat.at[0] *= shape.at[d];
    }
    return !strcmp(how, "reversed") ? reversed : !strcmp(how, "flat") ? flat : shape;
}

static void transcode(tsr_runtime *rt, const char *path, const tsr_tensor_info *info,
                      const char *how, int64_t number) {
    tsr_coords shape;
    if (tsr_file_describe(rt, NULL, &shape, .path = path, .tensor = info->name)) return;
    tsr_region *region =
        tsr_region_create(rt, .dtype = info->dtype, .shape = rearranged(shape, how));
    tsr_coords blocks = {tsr_region_hi(region).count, {2, 1, 1, 1}};
    blocks.at[blocks.count - 1] = 3;
    tsr_partition *pieces = tsr_partition_create(region, .blocks = blocks);
    tsr_load(pieces, .path = path, .tensor = info->name);

    char out[64];
    bool is_f8 = info->dtype == TSR_F8_E4M3 || info->dtype == TSR_F8_E5M2;
    snprintf(out, sizeof out, "%" PRId64 ".%s", number, is_f8 ? "safetensors" : "npy");
    tsr_save(pieces, .path = out, .shape = info->shape, .scalar = !info->shape.count);
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    tsr_runtime *rt = tsr_init();
    tsr_file_contents *contents = tsr_file_list(rt, .path = argv[1], .as_stored = true);
    for (int64_t t = 0; contents && t < contents->tensor_count; t++) {
        const tsr_tensor_info *info = contents->tensors[t];
        if (tsr_rank(rt) == 0)
            printf("%s:%s\n", info->name ? info->name : "",
                   info->dtype ? tsr_dtype_name(info->dtype) : "none");
        transcode(rt, argv[1], info, argc > 2 ? argv[2] : "", t);
    }
    free(contents);
    return tsr_finalize(rt) != TSR_OK;
}
