#include "tests/tile/tile_ir.h"

#include "compiler/backends/tile_ir/lower.h"
#include "runtime/launch/launch.h"

#include <tsr_mapper.h>

static struct table kernels; /* by task */
static int64_t compilations; /* NVRTC's, before a launch that tile_ir must serve; or else -1 */

static struct digest key_of(const tsr_task *task) {
    return digest_add(DIGEST_EMPTY, (uintptr_t)task);
}

int tile_ir_arch(void) {
    const char *arch = getenv("TILE_TEST_TILE_IR");
    return arch ? (int)strtol(arch, NULL, 10) : 0;
}

static int prefer_tile_ir(void *state, const tsr_variant_query *query) {
    (void)state;
    for (int v = 0; v < query->variant_count; v++)
        if (query->variants[v]->usable && !strcmp(query->variants[v]->name, "tile_ir")) return v;
    return query->default_variant;
}

int tile_ir_start(void) {
    static const tsr_mapper mapper = {.abi = TSR_MAPPER_ABI,
                                      .size = sizeof mapper,
                                      .name = "tile_ir",
                                      .choose_variant = prefer_tile_ir};
    char *tool = tile_ir_find_tool("tileiras");
    if (!tool && !getenv("TILE_TEST_CACHE")) exit(77);
    free(tool);
    bool on_gpu = getenv("TILE_TEST_GPU");
    if (on_gpu) setenv("TSR_GPU", "auto", 1);
    if (cache_create(NULL) || !(rt = tsr_init(.mapper = &mapper))) return 1;
    if (on_gpu && !tsr_has_gpu(rt)) exit(runtime_end(NULL) ? 1 : 77);
    return 0;
}

void tile_ir_note(tsr_task *task, tsr_tile_kernel *kernel) {
    if (!table_find(&kernels, key_of(task)))
        table_insert(&kernels, key_of(task), kernel), kernel->references++;
}

void tile_ir_prepare(tsr_task *task, tsr_value args, struct array **arrays) {
    const tsr_tile_kernel *kernel = table_find(&kernels, key_of(task));
    compilations = -1;
    if (!kernel) return;
    tsr_tile_error error = {0};
    bc_bytes module = tile_ir_lower(kernel, 0, &error);
    VEC_FREE(&module);
    if (error.kind) {
        print_message("declined: %s\n", error.message);
        return;
    }
    compilations = rt->counters.compilations;
    if (tsr_has_gpu(rt)) return;
    tsr_view views[TSR_MAX_ACCESSES];
    int count = 0;
    for (; arrays[count]; count++) {
        const tsr_coords *shape = &arrays[count]->shape;
        views[count] = (tsr_view){.dtype = arrays[count]->dtype, .dims = shape->count};
        for (int64_t d = shape->count - 1, stride = 1; d >= 0; stride *= shape->at[d--])
            views[count].hi[d] = shape->at[d], views[count].stride[d] = stride;
    }
    frame_word frame[FRAME_MAX_WORDS];
    if (frame_bind(kernel, views, count, args, frame, &error))
        free(tile_ir_cubin(kernel, tile_ir_viewable(kernel, frame), tile_ir_arch(), &(size_t){0},
                           &error));
    if (error.kind) fail_msg("%s", error.message);
}

void tile_ir_confirm(void) {
    if (compilations >= 0 && rt->counters.compilations != compilations)
        fail_msg("another variant than tile_ir served the launch");
}
