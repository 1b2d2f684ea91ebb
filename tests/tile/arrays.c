#include "tests/tile/arrays.h"

#include "device/hip/hip.h"
#include "tests/tile/tile_ir.h"

#include <errno.h>
#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

tsr_runtime *rt;
static char cache[] = "/tmp/tessera-tile-XXXXXX";
static VEC(struct array *) every_array;

int cache_create(void **state) {
    (void)state;
    const char *kept = getenv("TILE_TEST_CACHE");
    if (kept) return (mkdir(kept, 0700) && errno != EEXIST) || setenv("XDG_CACHE_HOME", kept, 1);
    return !mkdtemp(cache) || setenv("XDG_CACHE_HOME", cache, 1);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

int cache_remove(void **state) {
    (void)state;
    return getenv("TILE_TEST_CACHE") ? 0 : nftw(cache, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

/* With no C compiler that works, nothing can run on the CPU by mistake. PoCL needs the linker. */
static int hide_compiler(void) {
    const char *folder = getenv("XDG_CACHE_HOME");
    char *link = memory_format("%s/cc", folder), *path = memory_format("%s:/usr/bin:/bin", folder);
    int failed = (symlink("/bin/false", link) && errno != EEXIST) || setenv("PATH", path, 1);
    free(link);
    free(path);
    return failed;
}

static bool has_opencl(struct error *error) {
    tsr_source *source = tsr_source_create_for(TSR_PROCESSOR_OPENCL, "__kernel void k(void) {}");
    tsr_status status = tsr_source_compile(source, 0, error->text, sizeof error->text);
    tsr_source_destroy(source);
    return !status;
}

int runtime_start(void **state) {
    const char *gpu = getenv("TILE_TEST_GPU");
    bool is_opencl = gpu && !strcmp(gpu, "opencl");
    if (!is_opencl) settings_reset();
    if (tile_ir_arch()) return tile_ir_start();
    if (getenv("TILE_TEST_HIPRTC") && !can_compile(TSR_PROCESSOR_HIP)) exit(77);
    if (!gpu) return cache_create(state) || !(rt = tsr_init());

    if (setenv("TSR_GPU", strcmp(gpu, "1") != 0 ? gpu : "auto", 1) || cache_create(state) ||
        hide_compiler())
        return 1;
    if (is_opencl && !can_compile(TSR_PROCESSOR_OPENCL)) exit(cache_remove(state) ? 1 : 77);
    if (!(rt = tsr_init())) return 1;
    if (!tsr_gpu(rt)) exit(runtime_end(state) ? 1 : 77);
    return 0;
}

bool can_compile(tsr_processor processor) {
    struct error error;
    bool can =
        processor == TSR_PROCESSOR_HIP ? !hiprtc_compiler.load(0, &error) : has_opencl(&error);
    if (!can) fprintf(stderr, "skipped: %s\n", error.text);
    return can;
}

int runtime_end(void **state) {
    return (int)tsr_finalize(rt) | cache_remove(state);
}

struct array *array_random(tsr_dtype dtype, tsr_coords shape, double least, double most) {
    static unsigned short seed[3] = {1, 2, 3};
    struct array *array = NEW(struct array);
    *array = (struct array){tsr_region_create(rt, .dtype = dtype, .shape = shape), dtype,
                            .count = 1, .shape = shape};
    for (int d = 0; d < shape.count; d++)
        array->count *= shape.at[d];
    array->at = NEW_ARRAY(double, array->count);
    for (int64_t i = 0; i < array->count; i++) {
        double value = least + (most - least) * erand48(seed);
        array->at[i] = dtype_is_real(dtype) ? value : rint(value);
    }
    array_write(array);
    VEC_PUSH(&every_array, array);
    return array;
}

void array_write(struct array *array) {
    const struct dtype_info *info = &dtype_table[array->dtype];
    void *elements = memory_zeroed(array->count, info->size);
    info->from_doubles(elements, array->at, array->count);
    info->to_doubles(array->at, elements, array->count);
    REQUIRE(!tsr_region_write(array->region, elements, array->count * info->size));
    free(elements);
}

void array_read(struct array *array) {
    const struct dtype_info *info = &dtype_table[array->dtype];
    void *elements = memory_zeroed(array->count, info->size);
    REQUIRE(!tsr_region_read(array->region, elements, array->count * info->size));
    info->to_doubles(array->at, elements, array->count);
    free(elements);
}

tsr_task *task_of(tsr_tile_kernel *kernel) {
    tsr_task *task = tsr_tile_task(rt, .kernels = TSR_KERNELS(kernel));
    if (task && tile_ir_arch()) tile_ir_note(task, kernel);
    tsr_tile_destroy(kernel);
    REQUIRE(task);
    return task;
}

void run_task(tsr_task *task, tsr_value args, struct array **arrays) {
    tsr_access accesses[TSR_MAX_ACCESSES];
    int count = 0;
    for (; arrays[count]; count++)
        accesses[count] = TSR_READ_WRITE(arrays[count]->region);
    tile_ir_prepare(task, args, arrays);
    REQUIRE(!tsr_launch(rt, .task = task, .args = args, .access = TSR_ARRAY(accesses, count)));
    while (count--)
        array_read(arrays[count]);
    tile_ir_confirm();
}

bool is_near(double got, double wanted, double tolerance) {
    return got == wanted || (isnan(got) && isnan(wanted)) ||
           (isfinite(wanted) && fabs(got - wanted) <= tolerance);
}
