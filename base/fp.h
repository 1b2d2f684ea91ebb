/* A thread's floating-point environment: its modes (rounding, flush-to-zero and traps), and the
 * flags of the exceptions that have occurred.
 *
 * Every task saves and restores the environment, and fegetenv and fesetenv would cost many times as
 * much as an empty task. So this code accesses the registers directly, and skips slow accesses
 * where it can. */
#pragma once

#include <stdint.h>

/* In a fresh environment, only the flag for inexact results is set. Nearly all arithmetic sets that
 * flag, so nearly all tasks leave a fresh environment unchanged. */

#if defined(__x86_64__)

/* The flags of the x87 unit, which serves only long double, are left out: they are slow to read and
 * to clear. */
struct fp_env {
    uint32_t mxcsr;
    uint16_t x87_control;
};

enum { FP_FLAGS = 0x3f, FP_INEXACT = 0x20, FP_X87_TRAP_MASKS = 0x3f };

#define FP_ENV_DEFAULT ((struct fp_env){0x1f80 | FP_INEXACT, 0x37f})

static inline void fp_env_get(struct fp_env *env) {
    __asm__ volatile("stmxcsr %0; fnstcw %1" : "=m"(env->mxcsr), "=m"(env->x87_control)::"memory");
}

static inline void fp_env_set(const struct fp_env *env) {
    uint16_t now;
    __asm__ volatile("ldmxcsr %1; fnstcw %0" : "=m"(now) : "m"(env->mxcsr) : "memory");
    if (__builtin_expect(now == env->x87_control, 1)) return;
    /* The x87 unit would trap on an old flag as soon as its trap is enabled. */
    if (~(now & env->x87_control) & FP_X87_TRAP_MASKS) __asm__ volatile("fnclex");
    __asm__ volatile("fldcw %0" ::"m"(env->x87_control) : "memory");
}

static inline void fp_env_freshen(struct fp_env *env) {
    env->mxcsr = (env->mxcsr & ~(uint32_t)FP_FLAGS) | FP_INEXACT;
}

#elif defined(__aarch64__)

struct fp_env {
    uint64_t fpcr, fpsr;
};

enum { FP_INEXACT = 0x10 };

#define FP_ENV_DEFAULT ((struct fp_env){0, FP_INEXACT})

static inline void fp_env_get(struct fp_env *env) {
    __asm__ volatile("mrs %0, fpcr; mrs %1, fpsr" : "=r"(env->fpcr), "=r"(env->fpsr)::"memory");
}

static inline void fp_env_set(const struct fp_env *env) {
    struct fp_env now;
    fp_env_get(&now);
    if (now.fpcr != env->fpcr) __asm__ volatile("msr fpcr, %0" ::"r"(env->fpcr) : "memory");
    if (now.fpsr != env->fpsr) __asm__ volatile("msr fpsr, %0" ::"r"(env->fpsr) : "memory");
}

static inline void fp_env_freshen(struct fp_env *env) {
    env->fpsr = FP_INEXACT;
}

#else
#error "Tessera supports x86-64 and aarch64"
#endif

static inline struct fp_env fp_env_exchange(const struct fp_env *env) {
    struct fp_env before;
    fp_env_get(&before);
    fp_env_set(env);
    return before;
}

/* Until the end of the scope, arithmetic rounds to nearest, keeps subnormals, and never traps. */
#define FP_DEFAULT_SCOPE                                                                           \
    __attribute__((cleanup(fp_env_set), unused)) struct fp_env fp_env_outside =                    \
        fp_env_exchange(&FP_ENV_DEFAULT)
