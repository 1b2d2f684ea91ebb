/* Functions that are compiled for several widths of vector. */
#pragma once

/* The dynamic loader picks the widest vectors that the CPU has. It does so before a sanitizer has
 * started, so sanitized builds have one version. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) &&                \
    !defined(__SANITIZE_THREAD__)
#define FOR_EACH_WIDTH __attribute__((target_clones("avx2", "default")))
#else
#define FOR_EACH_WIDTH
#endif
