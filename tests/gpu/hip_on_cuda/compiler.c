/* hiprtc, made of NVRTC. See forward.h. A code object has the kernels' names and their parameters'
 * sizes where AMD's has them, and PTX in place of machine code. */
#include "device/cuda/nvrtc_abi.h"
#include "tests/gpu/hip_on_cuda/forward.h"

enum { METADATA_NOTE = 32, NAME = 0xda, ARRAY = 0xdc, NUMBER = 0xcd, MAP_OF = 0x80 };

/* What HIP has and CUDA lacks. */
static const char PRELUDE[] =
    "__device__ inline long long wall_clock64() {"
    " long long ns; asm volatile(\"mov.u64 %0, %%globaltimer;\" : \"=l\"(ns)); return ns; }\n"
    "#define __shfl(...) __shfl_sync(~0U, __VA_ARGS__)\n"
    "#define __shfl_up(...) __shfl_up_sync(~0U, __VA_ARGS__)\n"
    "#define __shfl_xor(...) __shfl_xor_sync(~0U, __VA_ARGS__)\n"
    "#line 1\n";

static struct nvrtc_calls nvrtc;

static int create_program(void **program, const char *source, const char *name, int count,
                          const char *const *texts, const char *const *names) {
    char *whole = memory_format("%s%s", PRELUDE, source);
    int result = nvrtc.nvrtcCreateProgram(program, whole, name, count, texts, names);
    free(whole);
    return result;
}

static int compile_program(void *program, int count, const char *const *options) {
    const char **same = NEW_ARRAY(const char *, (size_t)count);
    int kept = 0;
    for (const char *const *option = options; option < options + count; option++)
        if (strcmp(*option, "-O3") != 0)
            same[kept++] = !strcmp(*option, "--offload-arch=gfx1030") ? "-arch=compute_80"
                           : !strcmp(*option, "-ffp-contract=off")    ? "--fmad=false"
                                                                      : *option;
    int result = nvrtc.nvrtcCompileProgram(program, kept, same);
    free((void *)same);
    return result;
}

/* ---- The code object ---- */

static void put_item(FILE *out, int tag, size_t value) {
    fprintf(out, "%c%c%c", tag, (int)(value >> 8), (int)(value & 0xff));
}

static void put_name(FILE *out, const char *text, size_t length) {
    put_item(out, NAME, length);
    fwrite(text, 1, length, out);
}

static void put_key(FILE *out, const char *key) {
    put_name(out, key, strlen(key));
}

static size_t count_of(const char *text, const char *word) {
    size_t count = 0;
    for (; (text = strstr(text, word)); text++)
        count++;
    return count;
}

/* From a line such as ".param .u64 x," or ".param .align 8 .b8 x[152]". */
static size_t parameter_size(const char *line) {
    const char *end = line + strcspn(line, "[\n");
    if (*end == '[') return strtoul(end + 1, NULL, 10);
    return strtoul(line + strcspn(line, "0123456789"), NULL, 10) / 8;
}

/* The heading runs from the kernel's name to the end of its parameters. */
static void put_kernel(FILE *out, const char *heading) {
    fputc(MAP_OF + 2, out);
    put_key(out, ".name");
    put_name(out, heading, strcspn(heading, "("));
    put_key(out, ".args");
    put_item(out, ARRAY, count_of(heading, ".param "));
    for (const char *line = heading; (line = strstr(line, ".param ")); line++) {
        fputc(MAP_OF + 1, out);
        put_key(out, ".size");
        put_item(out, NUMBER, parameter_size(line));
    }
}

static void put_metadata(FILE *out, const char *ptx) {
    static const char entry[] = ".entry ";
    fputc(MAP_OF + 1, out);
    put_key(out, "amdhsa.kernels");
    put_item(out, ARRAY, count_of(ptx, entry));
    for (const char *at = ptx; (at = strstr(at, entry));) {
        at += strlen(entry);
        char *heading = memory_format("%.*s", (int)strcspn(at, ")"), at);
        put_kernel(out, heading);
        free(heading);
    }
}

/* `image` may be NULL. */
static int make_object(void *program, char *image, size_t *size) {
    size_t ptx_size = 0, metadata_size = 0;
    int result = nvrtc.nvrtcGetPTXSize(program, &ptx_size);
    char *ptx = memory_zeroed(ptx_size + 1, 1), *metadata = NULL;
    if (!result) result = nvrtc.nvrtcGetPTX(program, ptx);
    FILE *out = open_memstream(&metadata, &metadata_size);
    put_metadata(out, ptx);
    fclose(out);

    size_t note_at = offsetof(struct forwarded_object, note);
    size_t metadata_at = note_at + sizeof(Elf64_Nhdr) + sizeof "AMDGPU\0";
    size_t ptx_at = metadata_at + metadata_size;
    struct forwarded_object object = {{ELFMAG, .e_machine = EM_AMDGPU,
                                       .e_phoff = sizeof(Elf64_Ehdr),
                                       .e_phentsize = sizeof(Elf64_Phdr), .e_phnum = 2},
                                      {PT_NOTE, .p_offset = note_at, .p_filesz = ptx_at - note_at},
                                      {PT_LOAD, .p_offset = ptx_at, .p_filesz = ptx_size},
                                      {sizeof "AMDGPU", (Elf64_Word)metadata_size, METADATA_NOTE},
                                      "AMDGPU"};
    *size = ptx_at + ptx_size;
    if (image) {
        memcpy(image, &object, metadata_at);
        memcpy(image + metadata_at, metadata, metadata_size);
        memcpy(image + ptx_at, ptx, ptx_size);
    }
    free(metadata);
    free(ptx);
    return result;
}

static int object_size(void *program, size_t *size) {
    return make_object(program, NULL, size);
}

static int get_object(void *program, char *image) {
    return make_object(program, image, &(size_t){0});
}

/* ---- Loading ---- */

static struct nvrtc_calls offered;

__attribute__((constructor)) static void load_nvrtc(void) {
    static const char *const names[] = {NVRTC_CALLS(LIBRARY_NAME) NULL};
    if (library_load("libnvrtc.so.13", names, &nvrtc, &(struct error){0}) &&
        library_load("libnvrtc.so.12", names, &nvrtc, &(struct error){0}))
        return;
    offered = nvrtc;
    offered.nvrtcCreateProgram = create_program;
    offered.nvrtcCompileProgram = compile_program;
    offered.nvrtcGetCUBINSize = object_size;
    offered.nvrtcGetCUBIN = get_object;
}

#define FORWARD_SAME(ours, theirs) FORWARD(theirs, offered.ours)
HIPRTC_SAME_CALLS(FORWARD_SAME)
