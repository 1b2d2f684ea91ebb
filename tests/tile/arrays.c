#include "tests/tile/arrays.h"

#include "tests/tile/tile_ir.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>

tsr_runtime *rt;
static char cache[] = "/tmp/tessera-tile-XXXXXX";
static VEC(struct array *) every_array;

int cache_create(void **state) {
    (void)state;
    const char *kept = getenv("TILE_TEST_CACHE");
    if (kept) return setenv("XDG_CACHE_HOME", kept, 1);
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

int runtime_start(void **state) {
    settings_reset();
    if (tile_ir_arch()) return tile_ir_start();
    if (!getenv("TILE_TEST_GPU")) return cache_create(state) || !(rt = tsr_init());

    /* With no C compiler to be found, nothing can run on the CPU by mistake. */
    if (setenv("TSR_GPU", "auto", 1) || setenv("PATH", "/nowhere", 1) || cache_create(state) ||
        !(rt = tsr_init()))
        return 1;
    if (!tsr_has_gpu(rt)) exit(runtime_end(state) ? 1 : 77);
    return 0;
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
