/* Build ids, from the notes of the files that are loaded. */
#include "transport/job/build.h"

#include "base/base.h"

#include <link.h>
#include <stdio.h>

struct search {
    uintptr_t address; /* an address in the wanted file; 0 for the program, which is first */
    int seen;
    struct wire_build build;
};

static bool holds(const struct dl_phdr_info *file, uintptr_t address) {
    for (const ElfW(Phdr) *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum;
         part++)
        if (part->p_type == PT_LOAD && address - file->dlpi_addr - part->p_vaddr < part->p_memsz)
            return true;
    return false;
}

static void read_notes(const char *notes, size_t size, size_t align, struct wire_build *build) {
    ElfW(Nhdr) note;
    for (size_t at = 0; at + sizeof note <= size;) {
        memcpy(&note, notes + at, sizeof note);
        size_t content = round_up(at + sizeof note + note.n_namesz, align);
        if (content + note.n_descsz > size) return;
        if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == sizeof ELF_NOTE_GNU &&
            !memcmp(notes + at + sizeof note, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU))
            memcpy(build->id, notes + content, (size_t)min64(note.n_descsz, sizeof build->id));
        at = round_up(content + note.n_descsz, align);
    }
}

/* For a file that was linked without a build id. */
static void digest_file(const char *path, struct wire_build *build) {
    FILE *file = fopen(path, "re");
    if (!file) return;
    struct digest digest = DIGEST_EMPTY;
    char block[1 << 14];
    for (size_t size; (size = fread(block, 1, sizeof block, file));)
        digest = digest_bytes(digest, block, size);
    if (!ferror(file)) memcpy(build->id, &digest, sizeof digest);
    fclose(file);
}

static int visit(struct dl_phdr_info *file, size_t size, void *given) {
    (void)size;
    struct search *search = given;
    bool is_program = !search->seen++;
    if (search->address && (is_program || !holds(file, search->address))) return 0;

    for (const ElfW(Phdr) *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum;
         part++)
        if (part->p_type == PT_NOTE)
            read_notes((const char *)(file->dlpi_addr + part->p_vaddr), part->p_memsz,
                       part->p_align == 8 ? 8 : 4, &search->build);
    if (!memcmp(&search->build, &(struct wire_build){0}, sizeof search->build))
        digest_file(is_program ? "/proc/self/exe" : file->dlpi_name, &search->build);
    return 1;
}

static struct wire_build build_at(uintptr_t address) {
    struct search search = {.address = address};
    dl_iterate_phdr(visit, &search);
    return search.build;
}

struct wire_build build_of_program(void) {
    return build_at(0);
}

struct wire_build build_of_library(void) {
    return build_at((uintptr_t)build_at);
}
