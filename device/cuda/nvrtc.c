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
    for (const tsr_include *header = standard_headers; header->name; header++)
        nvrtc.key = jit_digest_include(nvrtc.key, header);
    for (const tsr_include *header = device_headers; header->name; header++)
        nvrtc.key = jit_digest_include(nvrtc.key, header);
}

static tsr_status load(int driver_version, struct error *error) {
    pthread_mutex_lock(&nvrtc.lock);
    if (!nvrtc.tried) load_library(driver_version, &nvrtc.failure);
    nvrtc.tried = true;
    pthread_mutex_unlock(&nvrtc.lock);
    if (nvrtc.failure.status) *error = nvrtc.failure;
    return nvrtc.failure.status;
}

struct headers {
    VEC(const char *) names, texts;
};

/* If two headers have the same name, the first is used. */
static void add_header(struct headers *headers, const tsr_include *include) {
    VEC_EACH(name, &headers->names)
        if (!strcmp(*name, include->name)) return;
    VEC_PUSH(&headers->names, include->name);
    VEC_PUSH(&headers->texts, jit_unmarked(include->text));
}

static int create_program(const struct jit_source *source, void **program) {
    struct headers headers = {0};
    for (size_t i = 0; i < source->include_count; i++)
        add_header(&headers, &source->includes[i]);
    for (const tsr_include *header = standard_headers; header->name; header++)
        add_header(&headers, header);
    for (const tsr_include *header = device_headers; header->name; header++)
        add_header(&headers, header);
    int result = nvrtc.calls.nvrtcCreateProgram(program, jit_unmarked(source->text), source->name,
                                                (int)headers.names.count, headers.texts.at,
                                                headers.names.at);
    VEC_FREE(&headers.names);
    VEC_FREE(&headers.texts);
    return result;
}

/* Copies an option. A relative path to search for headers becomes absolute in the copy. */
static char *copy_option(const char *word, const char *previous, const char *directory) {
    static const char *const flags[] = {"-I", "--include-path"};
    const char *path = NULL;
    for (size_t f = 0; f < COUNT_OF(flags); f++) {
        size_t length = strlen(flags[f]);
        if (!strcmp(previous, flags[f])) path = word;
        if (!strncmp(word, flags[f], length) && word[length])
            path = word + length + (word[length] == '=');
    }
    if (!directory || !path || *path == '/') return memory_string(word);
    return memory_format("%.*s%s/%s", (int)(path - word), word, directory, path);
}

static int compile_program(const struct jit_source *source, void *program) {
    VEC(char *) options = {0};
    VEC_PUSH(&options, memory_format("-arch=sm_%d%s", source->arch,
                                     source->arch >= FIRST_ARCH_WITH_OWN_FEATURES ? "a" : ""));
    /* Otherwise NVRTC looks for headers in the current folder too. */
    if (!jit_may_read_files(source)) VEC_PUSH(&options, memory_string("--no-source-include"));
    char *words = memory_string(source->options ? source->options : "");
    for (char *rest = words, *word; (word = strsep(&rest, " \t\r\n"));) {
        const char *previous = options.at[options.count - 1];
        if (*word) VEC_PUSH(&options, copy_option(word, previous, source->directory));
    }
    hold_standard_descriptors();
    int result = nvrtc.calls.nvrtcCompileProgram(program, (int)options.count,
                                                 (const char *const *)options.at);
    VEC_EACH(option, &options)
        free(*option);
    VEC_FREE(&options);
    free(words);
    return result;
}

static char *log_of(void *program) {
    size_t size = 0;
    if (program) nvrtc.calls.nvrtcGetProgramLogSize(program, &size);
    char *log = memory_zeroed(size + 1, 1);
    if (size) nvrtc.calls.nvrtcGetProgramLog(program, log);
    for (size = strlen(log); size && log[size - 1] == '\n';)
        log[--size] = '\0';
    return log;
}

/* Warnings must not crowd the first error out of the message. */
static const char *from_first_error(const char *log) {
    const char *at = strstr(log, "error");
    if (!at || at - log < ERROR_TEXT / 4) return log;
    while (at > log && at[-1] != '\n')
        at--;
    return at;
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
    if (program) nvrtc.calls.nvrtcDestroyProgram(&program);

    if (result == NVRTC_ABI_BAD_SOURCE || result == NVRTC_ABI_BAD_OPTION)
        status = error_set(error, TSR_ERROR_ARGUMENT, "it does not compile for sm_%d:\n%s",
                           source->arch, from_first_error(text));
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
