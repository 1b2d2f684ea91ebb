/* A target of scripts/fuzz is a file that defines LLVMFuzzerTestOneInput and fuzz_make_seeds. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Parses any bytes at all, checks what it can of the result, and returns 0. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Makes good inputs to start from, and gives each to fuzz_add_seed. */
void fuzz_make_seeds(void);

void fuzz_add_seed(const void *data, size_t size);

/* Unlike assert, it is in every build. */
#define FUZZ_CHECK(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *what, const char *file, int line);
