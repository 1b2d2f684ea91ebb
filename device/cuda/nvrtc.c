/* Compiles CUDA source to cubins with NVRTC, which is loaded at run time and needs no GPU. */
#include "device/cuda/nvrtc.h"

#include "base/files.h"
#include "device/described.h"

#include <stdio.h>

/* ---- What NVRTC and hiprtc share ---- */

tsr_status rtc_load(struct rtc *rtc, int driver_version, struct error *error) {
    pthread_mutex_lock(&rtc->lock);
    if (!rtc->tried && !rtc->load_library(rtc, driver_version, &rtc->failure))
        rtc->key = jit_digest_headers(rtc->key, rtc->standard_headers);
    rtc->tried = true;
    pthread_mutex_unlock(&rtc->lock);
    if (rtc->failure.status) *error = rtc->failure;
    return rtc->failure.status;
}

/* hiprtc refuses a text of no bytes. */
static const char *not_empty(const char *text) {
    return *text ? text : "\n";
}

static int create_program(const struct rtc *rtc, const struct jit_source *source, void **program) {
    include_list headers = jit_headers(source, rtc->standard_headers);
    const char **names = NEW_ARRAY(const char *, 2 * headers.count),
               **texts = names + headers.count;
    for (size_t h = 0; h < headers.count; h++) {
        names[h] = headers.at[h].name;
        texts[h] = not_empty(headers.at[h].text);
    }
    int result = rtc->calls.nvrtcCreateProgram(program, not_empty(jit_unmarked(source->text)),
                                               source->name, (int)headers.count, texts, names);
    free((void *)names);
    VEC_FREE(&headers);
    return result;
}

static int compile_program(const struct rtc *rtc, const struct jit_source *source, void *program) {
    option_list options = {0};
    rtc->add_options(&options, source);
    jit_add_options(&options, source);
    hold_standard_descriptors();
    int result = rtc->calls.nvrtcCompileProgram(program, (int)options.count,
                                                (const char *const *)options.at);
    VEC_EACH(option, &options)
        free(*option);
    VEC_FREE(&options);
    return result;
}

static char *log_of(const struct rtc *rtc, void *program) {
    size_t size = 0;
    if (program) rtc->calls.nvrtcGetProgramLogSize(program, &size);
    char *log = memory_zeroed(size + 1, 1);
    if (size) rtc->calls.nvrtcGetProgramLog(program, log);
    return log;
}

tsr_status rtc_compile(struct rtc *rtc, const struct jit_source *source, struct blob *cubin,
                       char **log, char **ptx, struct error *error) {
    *cubin = (struct blob){0};
    if (log) *log = NULL;
    tsr_status status = rtc_load(rtc, 0, error);
    if (status) return status;

    void *program = NULL;
    int result = create_program(rtc, source, &program);
    if (!result) result = compile_program(rtc, source, program);
    if (!result) result = rtc->calls.nvrtcGetCUBINSize(program, &cubin->size);
    if (!result && cubin->size)
        result = rtc->calls.nvrtcGetCUBIN(program, cubin->data = memory_zeroed(cubin->size, 1));
    size_t size = 0;
    if (!result && ptx) result = rtc->calls.nvrtcGetPTXSize(program, &size);
    if (!result && ptx) result = rtc->calls.nvrtcGetPTX(program, *ptx = memory_zeroed(size + 1, 1));
    char *text = log_of(rtc, program);
    const char *excerpt = jit_log_excerpt(text);
    if (program) rtc->calls.nvrtcDestroyProgram(&program);

    if (result == NVRTC_ABI_BAD_SOURCE || result == NVRTC_ABI_BAD_OPTION)
        status = error_set(error, TSR_ERROR_ARGUMENT, "it does not compile for %s:\n%s",
                           arch_name(rtc->processor, source->arch).text, excerpt);
    else if (result)
        status = error_set(error, TSR_ERROR_SYSTEM, "%s fails with %s: %s", rtc->name,
                           rtc->calls.nvrtcGetErrorString(result), text);
    else if (!cubin->size)
        status = error_set(error, TSR_ERROR_ARGUMENT, "with its options, %s makes no %s", rtc->name,
                           rtc->output);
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

/* ---- NVRTC ---- */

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

static tsr_status load_library(struct rtc *rtc, int driver_version, struct error *error) {
    static const char *const names[] = {NVRTC_CALLS(LIBRARY_NAME) NULL};
    bool takes_13 = !driver_version || driver_version >= 13000;
    if ((!takes_13 || library_load("libnvrtc.so.13", names, &rtc->calls, &(struct error){0})) &&
        library_load("libnvrtc.so.12", names, &rtc->calls, error))
        return error_prefix(error, "NVRTC %s cannot be loaded: ", takes_13 ? "12 or 13" : "12");
    int release[2] = {0};
    rtc->calls.nvrtcVersion(&release[0], &release[1]);
    rtc->key =
        disk_digest_bytes(disk_digest_string(DIGEST_EMPTY, "cubin"), release, sizeof release);
    return TSR_OK;
}

static void add_options(option_list *options, const struct jit_source *source) {
    VEC_PUSH(options, memory_format("-arch=sm_%d%s", source->arch,
                                    source->arch >= FIRST_ARCH_WITH_OWN_FEATURES ? "a" : ""));
    /* Otherwise NVRTC looks for headers in the current folder too. */
    if (!jit_may_read_files(source)) VEC_PUSH(options, memory_string("--no-source-include"));
}

static struct rtc nvrtc = {"NVRTC",
                           "cubin",
                           TSR_PROCESSOR_CUDA,
                           standard_headers,
                           load_library,
                           add_options,
                           .lock = PTHREAD_MUTEX_INITIALIZER};

static tsr_status load(int driver_version, struct error *error) {
    return rtc_load(&nvrtc, driver_version, error);
}

static tsr_status compile(const struct jit_source *source, struct blob *cubin, char **log,
                          struct error *error) {
    return rtc_compile(&nvrtc, source, cubin, log, NULL, error);
}

tsr_status nvrtc_inspect(const struct jit_source *source, char **log, char **ptx,
                         struct error *error) {
    struct blob cubin;
    *ptx = NULL;
    tsr_status status = rtc_compile(&nvrtc, source, &cubin, log, ptx, error);
    free(cubin.data);
    return status;
}

static struct digest identity(const struct jit_source *source) {
    (void)source;
    return nvrtc.key;
}

const struct compiler_ops nvrtc_compiler = {
    .no_contraction = "--fmad=false", .load = load, .identity = identity, .compile = compile};
