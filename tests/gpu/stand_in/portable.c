/* The kernels of device/portable/, compiled as C for the stand-in. One block does all the work.
 * Their arithmetic is that for devices without doubles or subnormals, which no other test runs. */
#include "tests/gpu/stand_in/kernels.h"

static unsigned thread; /* the driver runs one kernel at a time */

static void xor_bytes(char *to, const char *from, int size) {
    for (int b = 0; b < size; b++)
        to[b] ^= from[b];
}

#define GLOBAL
#define FUNCTION static inline
#define KERNEL static
#define POINTER(name) char *name##_address
#define ADDRESS(name) name##_address
#define THREAD thread
#define BLOCK(axis, n) 0
#define BLOCKS(axis, n) 1
#define LEADING_ZEROS __builtin_clzll
#define HIGH_PRODUCT(x, y) ((uint64_t)((unsigned __int128)(x) * (y) >> 64))
#define TSR_SOFTWARE_F32_
#define TSR_SOFTWARE_F64_
#define TSR_OPERATOR_(action) ((action) >= TSR_FIRST_OWN_OP_)
#define fold(to, from, count) xor_bytes(to, from, size)
#include "device/portable/kernels.cl"

#define EACH_THREAD                                                                                \
    for (thread = getenv("STAND_IN_LOSES_THREAD") != NULL; thread < BIT(TSR_BLOCK_BITS_); thread++)

static void run_rows(const void *argument) {
    char *const *at = argument;
    EACH_THREAD tsr_portable_rows(at[0], at[1], at[2], *(const struct tsr_rows_ *)(at + 3));
}

static void run_conversion(const void *argument) {
    char *const *at = argument;
    EACH_THREAD tsr_portable_convert(at[0], at[1], *(const struct tsr_conversion_ *)(at + 2));
}

bool portable_find(const char *name, struct CUfunc_st *kernel) {
    *kernel = (struct CUfunc_st){KIND_HOST, sizeof(struct tsr_rows_), .function = run_rows,
                                 .addresses = 3};
    if (!strcmp(name, "tsr_portable_rows")) return true;
    *kernel = (struct CUfunc_st){KIND_HOST, sizeof(struct tsr_conversion_),
                                 .function = run_conversion, .addresses = 2};
    return !strcmp(name, "tsr_portable_convert");
}
