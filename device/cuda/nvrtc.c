/* Compiles CUDA source to cubins with NVRTC, which is loaded at run time and needs no GPU. */
#include "device/cuda/nvrtc.h"

#include "base/files.h"
#include "device/cuda/nvrtc_abi.h"

#include <stdio.h>

enum { FIRST_ARCH_WITH_OWN_FEATURES = 90 };

/* NVRTC has no C library. These are as much of one as the public headers need. */
static const tsr_include standard_headers[] = {
    {"stdbool.h", ""},
    {"stddef.h", "#pragma once\n#ifndef NULL\n#define NULL nullptr\n#endif\n"},
    {"stdint.h", "#pragma once\n"
                 "typedef signed char int8_t; typedef unsigned char uint8_t;\n"
                 "typedef short int16_t; typedef unsigned short uint16_t;\n"
                 "typedef int int32_t; typedef unsigned uint32_t;\n"
                 "typedef long int64_t; typedef unsigned long uint64_t;\n"
                 "typedef long intptr_t; typedef unsigned long uintptr_t;\n"},
    {NULL, NULL},
};

static struct {
    pthread_mutex_t lock;
    bool tried;
    struct error failure;
    struct nvrtc_calls calls;
    struct digest key; /* of the release and the headers */
} nvrtc = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void load_library(int driver_version, struct error *error) {
    static const char *const names[] = {NVRTC_CALLS(LIBRARY_NAME) NULL};
    bool takes_13 = !driver_version || driver_version >= 13000;
    if ((!takes_13 || library_load("libnvrtc.so.13", names, &nvrtc.calls, &(struct error){0})) &&
        library_load("libnvrtc.so.12", names, &nvrtc.calls, error)) {
        error_prefix(error, "NVRTC %s cannot be loaded: ", takes_13 ? "12 or 13" : "12");
        return;
    }
    int release[2] = {0};
    nvrtc.calls.nvrtcVersion(&release[0], &release[1]);
    nvrtc.key =
        disk_digest_bytes(disk_digest_string(DIGEST_EMPTY, "cubin"), release, sizeof release);
    nvrtc.key = jit_digest_headers(nvrtc.key, standard_headers);
}

static tsr_status load(int driver_version, struct error *error) {
    pthread_mutex_lock(&nvrtc.lock);
    if (!nvrtc.tried) load_library(driver_version, &nvrtc.failure);
    nvrtc.tried = true;
    pthread_mutex_unlock(&nvrtc.lock);
    if (nvrtc.failure.status) *error = nvrtc.failure;
    return nvrtc.failure.status;
}

static int create_program(const struct jit_source *source, void **program) {
    include_list headers = jit_headers(source, standard_headers);
    const char **names = NEW_ARRAY(const char *, 2 * headers.count),
               **texts = names + headers.count;
    for (size_t h = 0; h < headers.count; h++) {
        names[h] = headers.at[h].name;
        texts[h] = headers.at[h].text;
    }
    int result = nvrtc.calls.nvrtcCreateProgram(program, jit_unmarked(source->text), source->name,
                                                (int)headers.count, texts, names);
    free((void *)names);
    VEC_FREE(&headers);
    return result;
}

static int compile_program(const struct jit_source *source, void *program) {
    option_list options = {0};
    VEC_PUSH(&options, memory_format("-arch=sm_%d%s", source->arch,
                                     source->arch >= FIRST_ARCH_WITH_OWN_FEATURES ? "a" : ""));
    /* Otherwise NVRTC looks for headers in the current folder too. */
    if (!jit_may_read_files(source)) VEC_PUSH(&options, memory_string("--no-source-include"));
    jit_add_options(&options, source);
    hold_standard_descriptors();
    int result = nvrtc.calls.nvrtcCompileProgram(program, (int)options.count,
                                                 (const char *const *)options.at);
    VEC_EACH(option, &options)
        free(*option);
    VEC_FREE(&options);
    return result;
}

static char *log_of(void *program) {
    size_t size = 0;
    if (program) nvrtc.calls.nvrtcGetProgramLogSize(program, &size);
    char *log = memory_zeroed(size + 1, 1);
    if (size) nvrtc.calls.nvrtcGetProgramLog(program, log);
    return log;
}

static tsr_status build(const struct jit_source *source, struct blob *cubin, char **log, char **ptx,
                        struct error *error) {
    *cubin = (struct blob){0};
    if (log) *log = NULL;
    tsr_status status = load(0, error);
    if (status) return status;

    void *program = NULL;
    int result = create_program(source, &program);
    if (!result) result = compile_program(source, program);
    if (!result) result = nvrtc.calls.nvrtcGetCUBINSize(program, &cubin->size);
    if (!result && cubin->size)
        result = nvrtc.calls.nvrtcGetCUBIN(program, cubin->data = memory_zeroed(cubin->size, 1));
    size_t size = 0;
    if (!result && ptx) result = nvrtc.calls.nvrtcGetPTXSize(program, &size);
    if (!result && ptx)
        result = nvrtc.calls.nvrtcGetPTX(program, *ptx = memory_zeroed(size + 1, 1));
    char *text = log_of(program);
    const char *excerpt = jit_log_excerpt(text);
    if (program) nvrtc.calls.nvrtcDestroyProgram(&program);

    if (result == NVRTC_ABI_BAD_SOURCE || result == NVRTC_ABI_BAD_OPTION)
        status = error_set(error, TSR_ERROR_ARGUMENT, "it does not compile for sm_%d:\n%s",
                           source->arch, excerpt);
    else if (result)
        status = error_set(error, TSR_ERROR_SYSTEM, "NVRTC fails with %s: %s",
                           nvrtc.calls.nvrtcGetErrorString(result), text);
    else if (!cubin->size)
        status = error_set(error, TSR_ERROR_ARGUMENT, "with its options, NVRTC makes no cubin");
    if (status) {
        free(cubin->data);
        *cubin = (struct blob){0};
    }
    if (log)
        *log = text;
    else
        free(text);
    return status;
}

static tsr_status compile(const struct jit_source *source, struct blob *cubin, char **log,
                          struct error *error) {
    return build(source, cubin, log, NULL, error);
}

tsr_status nvrtc_inspect(const struct jit_source *source, char **log, char **ptx,
                         struct error *error) {
    struct blob cubin;
    *ptx = NULL;
    tsr_status status = build(source, &cubin, log, ptx, error);
    free(cubin.data);
    return status;
}

static struct digest identity(const struct jit_source *source) {
    (void)source;
    return nvrtc.key;
}

const struct compiler_ops nvrtc_compiler = {
    .no_contraction = "--fmad=false", .load = load, .identity = identity, .compile = compile};
