/* Finding and loading a mapper's shared library.
 *
 * Plugins are found relative to the file that holds this code, never by a path fixed at build time,
 * so a build tree and an installed prefix both work wherever they are moved. */
#include "mapper/plugin.h"

#include "mapper/paths.h"
#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <sys/stat.h>

static const char suffix[] = ".so";

static bool has_suffix(const char *name) {
    size_t length = strlen(name);
    return length > strlen(suffix) && !strcmp(name + length - strlen(suffix), suffix);
}

static bool is_file(const char *path) {
    struct stat status;
    return !stat(path, &status) && S_ISREG(status.st_mode);
}

/* The caller frees the result. An absolute name ignores the directory. */
static char *path_join(const char *directory, const char *name, const char *ending) {
    if (name[0] == '/') directory = "";
    size_t size = strlen(directory) + strlen(name) + strlen(ending) + 2;
    char *path = memory_zeroed(size, 1);
    snprintf(path, size, "%s%s%s%s", directory, *directory ? "/" : "", name, ending);
    return path;
}

/* The loaded object that holds this code, or NULL if that is the program itself. */
static struct link_map *own_library(void) {
    Dl_info info;
    struct link_map *map = NULL;
    if (!dladdr1(suffix, &info, (void **)&map, RTLD_DL_LINKMAP)) return NULL;
    return map->l_name[0] ? map : NULL;
}

/* The directory of that library or program, with links resolved. */
static char *own_directory(struct link_map *library) {
    /* The loader's name for a library may be relative to a directory that the program has left. */
    char origin[PATH_MAX];
    char *file = library && !dlinfo(library, RTLD_DI_ORIGIN, origin)
                     ? path_join(origin, basename(library->l_name), "")
                     : memory_string("/proc/self/exe");
    char *real = realpath(file, NULL);
    if (real) {
        free(file);
        file = real;
    }
    *strrchr(file, '/') = '\0';
    return file;
}

char *plugin_directory(void) {
    struct link_map *library = own_library();
    char *base = own_directory(library);
    char *installed = path_join(base, library ? "tessera" : PLUGINS_FROM_BINDIR, "");
    char *built = path_join(base, library ? "plugins" : "../plugins", "");

    char *found = realpath(installed, NULL);
    if (!found) found = realpath(built, NULL);
    if (!found) found = memory_string(installed);
    free(built);
    free(installed);
    free(base);
    return found;
}

static char *find_in(const char *directory, const char *name) {
    const char *const endings[] = {suffix, ""};
    for (size_t e = has_suffix(name); e < COUNT_OF(endings); e++) {
        char *path = path_join(directory, name, endings[e]);
        if (is_file(path)) return path;
        free(path);
    }
    return NULL;
}

/* The returned path has a slash, so that dlopen does no search of its own. */
static char *plugin_find(const char *name, struct error *error) {
    char *directory = strchr(name, '/') ? NULL : plugin_directory();
    char *own = setting_path(name);
    char *path = directory ? find_in(directory, name) : NULL;
    if (!path) path = find_in(".", own);
    if (!path && directory)
        error_format(error, TSR_ERROR_MAPPER, "there is no such file in %s, nor is there %s",
                     directory, own);
    else if (!path)
        error_format(error, TSR_ERROR_MAPPER, "there is no such file as %s", own);
    free(own);
    free(directory);
    return path;
}

/* The loader maps segments without checking that the file holds them, and then dies of SIGBUS. */
static bool is_truncated(const char *path) {
    FILE *file = fopen(path, "rbe");
    if (!file) return false;

    struct stat status;
    ElfW(Ehdr) header;
    ElfW(Phdr) segment;
    bool cut = false;
    if (!fstat(fileno(file), &status) && fread(&header, sizeof header, 1, file) == 1 &&
        !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_phentsize == sizeof segment &&
        !fseek(file, (long)header.e_phoff, SEEK_SET))
        for (int s = 0; s < header.e_phnum && !cut; s++)
            cut = fread(&segment, sizeof segment, 1, file) != 1 ||
                  segment.p_offset + segment.p_filesz > (uint64_t)status.st_size;
    fclose(file);
    return cut;
}

static tsr_status load_file(struct plugin *plugin, const char *path, struct error *error) {
    if (is_truncated(path)) return error_set(error, TSR_ERROR_MAPPER, "%s is cut short", path);

    plugin->library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!plugin->library)
        return error_set(error, TSR_ERROR_MAPPER, "it cannot be loaded: %s", dlerror());

    plugin->exported = dlsym(plugin->library, "tsr_mapper_plugin");
    if (plugin->exported) return TSR_OK;
    plugin_unload(plugin);
    return error_set(error, TSR_ERROR_MAPPER,
                     "%s is not a mapper: it has no tsr_mapper_plugin, which TSR_MAPPER() defines",
                     path);
}

tsr_status plugin_load(struct plugin *plugin, const char *name, struct error *error) {
    char *path = plugin_find(name, error);
    if (!path) return TSR_ERROR_MAPPER;
    tsr_status status = load_file(plugin, path, error);
    free(path);
    return status;
}

void plugin_unload(struct plugin *plugin) {
    if (plugin->library) dlclose(plugin->library);
    *plugin = (struct plugin){0};
}

static int is_plugin_entry(const struct dirent *entry) {
    return has_suffix(entry->d_name);
}

struct plugin_list plugin_list_read(void) {
    struct plugin_list list = {.directory = plugin_directory()};
    struct dirent **entries = NULL;
    int count = scandir(list.directory, &entries, is_plugin_entry, alphasort);
    for (int e = 0; e < count; e++) {
        VEC_PUSH(&list.names, memory_string(entries[e]->d_name));
        free(entries[e]);
    }
    free((void *)entries);
    return list;
}

void plugin_list_free(struct plugin_list *list) {
    VEC_EACH(name, &list->names)
        free(*name);
    VEC_FREE(&list->names);
    free(list->directory);
    list->directory = NULL;
}
