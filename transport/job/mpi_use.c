/* Whether a program uses MPI. This file is also linked into tsr-launch. */
#include "transport/job/mpi_use.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static tsr_status refuse(const char *program, struct error *error) {
    return error_set(error, TSR_ERROR_ARGUMENT,
                     "\"%.900s\" uses MPI, in which each rank of tsr-launch would be a world of "
                     "its own: start it with mpirun, or with srun",
                     program);
}

static bool names_mpi_init(const char *names, size_t size) {
    static const char *const starts[] = {"MPI_Init",      "MPI_Init_thread",
                                         "mpi_init_",     "mpi_init_thread_",
                                         "mpi_init_f08_", "mpi_init_thread_f08_"};
    for (const char *name = names, *end; (end = memchr(name, 0, size - (size_t)(name - names)));
         name = end + 1)
        for (size_t s = 0; (*name == 'M' || *name == 'm') && s < COUNT_OF(starts); s++)
            if (!strcmp(name, starts[s])) return true;
    return false;
}

static bool image_uses_mpi(const char *image, size_t size) {
    Elf64_Ehdr file;
    memcpy(&file, image, sizeof file);
    if (memcmp(file.e_ident, ELFMAG, SELFMAG) != 0 || file.e_ident[EI_CLASS] != ELFCLASS64 ||
        file.e_shoff > size || file.e_shnum > (size - file.e_shoff) / sizeof(Elf64_Shdr))
        return false;
    for (size_t s = 0; s < file.e_shnum; s++) {
        Elf64_Shdr section;
        memcpy(&section, image + file.e_shoff + s * sizeof section, sizeof section);
        if (section.sh_type == SHT_STRTAB && section.sh_offset <= size &&
            section.sh_size <= size - section.sh_offset &&
            names_mpi_init(image + section.sh_offset, section.sh_size))
            return true;
    }
    return false;
}

static int open_program(const char *program) {
    if (strchr(program, '/')) return open(program, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    for (const char *folder = getenv("PATH"); folder;) {
        char path[PATH_MAX];
        int length = (int)strcspn(folder, ":");
        snprintf(path, sizeof path, "%.*s%s%s", length, folder, length ? "/" : "", program);
        if (!access(path, X_OK)) return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        folder = folder[length] ? folder + length + 1 : NULL;
    }
    return -1;
}

static bool file_uses_mpi(const char *program) {
    int fd = open_program(program);
    if (fd < 0) return false;
    struct stat file;
    char *image = MAP_FAILED;
    if (!fstat(fd, &file) && S_ISREG(file.st_mode) && (size_t)file.st_size >= sizeof(Elf64_Ehdr))
        image = mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (image == MAP_FAILED) return false;
    bool uses = image_uses_mpi(image, (size_t)file.st_size);
    munmap(image, (size_t)file.st_size);
    return uses;
}

tsr_status mpi_check_program(const char *program, struct error *error) {
    return file_uses_mpi(program) ? refuse(program, error) : TSR_OK;
}

static int find_library(struct dl_phdr_info *file, size_t size, void *path) {
    (void)size;
    if (!strstr(file->dlpi_name, "/libmpi.so") && !strstr(file->dlpi_name, "/libmpich.so"))
        return 0;
    return snprintf(path, PATH_MAX, "%s", file->dlpi_name);
}

/* A plugin may have loaded MPI with RTLD_LOCAL, which hides it from RTLD_DEFAULT. */
tsr_status mpi_check_process(struct error *error) {
    char path[PATH_MAX];
    void *library =
        dl_iterate_phdr(find_library, path) ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    int (*is_started)(int *) = (int (*)(int *))dlsym(library ?: RTLD_DEFAULT, "MPI_Initialized");
    int started = 0;
    if (is_started) is_started(&started);
    if (library) dlclose(library);
    return started || (is_started && file_uses_mpi("/proc/self/exe"))
               ? refuse(program_invocation_name, error)
               : TSR_OK;
}
