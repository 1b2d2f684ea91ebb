/* Compiles HIP to code objects with hiprtc, which is loaded at run time and needs no GPU. */
#include "device/hip/hip.h"

#include <sys/stat.h>

#include "device/cuda/nvrtc.h"

/* hiprtc 6 declares the 32-bit and 64-bit integers itself, as these types. */
static const tsr_include standard_headers[] = {
    {"stdbool.h", ""},
    {"stddef.h", "#pragma once\n#ifndef NULL\n#define NULL nullptr\n#endif\n"},
    {"stdint.h", "#pragma once\n"
                 "typedef signed char int8_t; typedef unsigned char uint8_t;\n"
                 "typedef short int16_t; typedef unsigned short uint16_t;\n"
                 "typedef int int32_t; typedef unsigned uint32_t;\n"
                 "typedef long long int64_t; typedef unsigned long long uint64_t;\n"
                 "typedef long intptr_t; typedef unsigned long uintptr_t;\n"},
    {NULL, NULL},
};

#define SAME_NAME(ours, theirs) #theirs,

/* hiprtcVersion gives the same for every release, so the library's file stands for its release. */
static tsr_status load_library(struct rtc *rtc, int driver_version, struct error *error) {
    static const char *const names[] = {HIPRTC_SAME_CALLS(SAME_NAME) NULL};
    int major = driver_version / HIP_MAJOR_UNIT;
    if (rocm_load("hiprtc", major ?: NEWEST_HIP, major ?: OLDEST_HIP, names, &rtc->calls, error))
        return error_prefix(error, "hiprtc cannot be loaded: ");
    Dl_info library;
    struct stat file = {0};
    char *path = dladdr((void *)rtc->calls.nvrtcVersion, &library)
                     ? realpath(library.dli_fname, NULL)
                     : NULL;
    if (path) stat(path, &file);
    rtc->key = disk_digest_string(disk_digest_string(DIGEST_EMPTY, "code object"),
                                  path ? basename(path) : "");
    rtc->key = digest_add(rtc->key, (uint64_t)file.st_size);
    free(path);
    return TSR_OK;
}

static void add_options(option_list *options, const struct jit_source *source) {
    VEC_PUSH(options, memory_format("--offload-arch=gfx%x", (unsigned)source->arch));
    VEC_PUSH(options, memory_string("-O3"));
    VEC_PUSH(options, memory_string("-std=c++17"));
}

static struct rtc hiprtc = {"hiprtc",
                            "code object",
                            TSR_PROCESSOR_HIP,
                            standard_headers,
                            load_library,
                            add_options,
                            .lock = PTHREAD_MUTEX_INITIALIZER};

static tsr_status load(int driver_version, struct error *error) {
    return rtc_load(&hiprtc, driver_version, error);
}

static struct digest identity(const struct jit_source *source) {
    (void)source;
    return hiprtc.key;
}

static tsr_status compile(const struct jit_source *source, struct blob *image, char **log,
                          struct error *error) {
    return rtc_compile(&hiprtc, source, image, log, NULL, error);
}

const struct compiler_ops hiprtc_compiler = {
    .no_contraction = "-ffp-contract=off", .load = load, .identity = identity, .compile = compile};
