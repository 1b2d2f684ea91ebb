/* The report for AMD's GPUs. It compiles with hiprtc, and reads the code object. */
#include <elf.h>

#include "device/hip/code_object.h"
#include "device/hip/hip.h"
#include "tools/lint/lint.h"

/* A compute unit has four SIMDs. Each has registers for 512 vector and accumulator registers in
 * every lane, which its wavefronts share. */
enum { SIMDS = 4, LANE_REGISTERS = 512, REGISTER_UNIT = 8, SHARED_UNIT = 512 };

/* The last rate is that of f32 on the matrix cores, which the other units do not exceed. */
const struct target amd_targets[] = {
    {0x90a, 32, 32, 64 << 10, "MI210", 104, 181, 1.6, 45.3},
    {0x942, 32, 32, 64 << 10, "MI300X", 304, 1307, 5.3, 163.4},
    {0},
};

static void limit(struct occupancy *occupancy, int blocks, const char *what) {
    if (blocks < occupancy->blocks) *occupancy = (struct occupancy){blocks, what};
}

static void report_unit(const struct target *target, const struct code_object_kernel *kernel,
                        int threads, int shared) {
    int warps = (threads - 1) / kernel->warp + 1;
    int registers = (int)round_up((size_t)max64(kernel->vgprs, 1), REGISTER_UNIT);
    struct occupancy occupancy = {threads > kernel->most_threads ? 0 : target->warps / warps,
                                  "threads"};
    limit(&occupancy, LANE_REGISTERS / registers * SIMDS / warps, "registers");
    if (shared)
        limit(&occupancy, target->shared / (int)round_up((size_t)shared, SHARED_UNIT),
              "shared memory");
    REPORT("shared memory", "%d bytes, of at most %d", shared, target->shared);
    report_blocks(target, occupancy, threads, warps);
}

/* An MFMA instruction has two words. The first has the encoding VOP3P, and an opcode from 0x40 on,
 * other than the two that move accumulator registers. */
static int count_mfma(const char *code, size_t size) {
    enum { VOP3P = 0x1a7, FIRST_MFMA = 0x40, READ_ACCUMULATOR = 0x58, WRITE_ACCUMULATOR = 0x59 };
    int count = 0;
    for (size_t at = 0; at + 8 <= size; at += 4) {
        uint32_t word;
        memcpy(&word, code + at, sizeof word);
        if (word >> 23 != VOP3P) continue;
        uint32_t opcode = word >> 16 & 0x7f;
        count += opcode >= FIRST_MFMA && opcode != READ_ACCUMULATOR && opcode != WRITE_ACCUMULATOR;
        at += 4;
    }
    return count;
}

static void report_kernel(const struct target *target, const struct code_object_kernel *kernel,
                          int mfma_count, int threads, int dynamic) {
    REPORT("registers", "%d for each thread, of which %d are accumulators, and %d scalar ones",
           kernel->vgprs, kernel->agprs, kernel->sgprs);
    REPORT("spills", "%d vector registers, with a stack of %d bytes", kernel->vgpr_spills,
           kernel->scratch);
    report_unit(target, kernel, threads, kernel->shared + dynamic);
    REPORT("matrix cores", "%d MFMA instruction%s", mfma_count, plural(mfma_count));
    if (kernel->vgpr_spills && kernel->scratch)
        WARN("registers spill to memory: give each thread less to keep");
}

void lint_for_amd(const struct request *request, const struct jit_source *source, const char *title,
                  int threads, int dynamic) {
    struct error error;
    struct blob image;
    if (hiprtc_compiler.load(0, &error) || hiprtc_compiler.compile(source, &image, NULL, &error))
        fail("%s: %s", source->name, error.text);
    const char *file = image.data;
    const Elf64_Ehdr *header = image.data;
    const Elf64_Shdr *sections = (const void *)(file + header->e_shoff), *table = sections;
    while (table->sh_type != SHT_DYNSYM)
        table++;
    const Elf64_Sym *symbols = (const void *)(file + table->sh_offset);
    int count = 0;
    for (size_t s = 0; s < table->sh_size / sizeof *symbols; s++) {
        const char *name = file + sections[table->sh_link].sh_offset + symbols[s].st_name;
        struct code_object_kernel kernel;
        if (!code_object_find(file, name, &kernel)) continue;
        const Elf64_Shdr *text = &sections[symbols[s].st_shndx];
        const char *code = file + text->sh_offset + (symbols[s].st_value - text->sh_addr);
        if (title)
            printf("%s\n", title);
        else
            printf("%s for %s\n", name, gpu_name(&request->gpu).text);
        report_kernel(request->target, &kernel, count_mfma(code, symbols[s].st_size), threads,
                      dynamic);
        count++;
    }
    free(image.data);
    if (!count) fail("%s: it has no __global__ function", source->name);
}
