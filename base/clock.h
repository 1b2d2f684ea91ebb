/* The monotonic clock, for pacing and estimates. No result of a program ever depends on it. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t clock_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* The time `ns` from now, for pthread_cond_clockwait on CLOCK_MONOTONIC. */
static inline struct timespec clock_deadline(int64_t ns) {
    int64_t then = clock_ns() + ns;
    return (struct timespec){.tv_sec = then / 1000000000, .tv_nsec = then % 1000000000};
}

/* Tells the CPU that the caller is in a spin loop. */
static inline void clock_relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
