/* Compiling through the cache, for any back end's compiler. */
#include "device/jit/jit.h"

#include "base/text.h"

const char *jit_unmarked(const char *text) {
    return text + text_mark_size(text);
}

struct digest jit_digest_include(struct digest key, const tsr_include *include) {
    return disk_digest_string(disk_digest_string(key, include->name), include->text);
}

/* Whether an #include has an absolute path, or a macro, which may expand to one. */
static bool includes_by_path(const char *text) {
    static const char blanks[] = " \t";
    for (const char *at = text; (at = strchr(at, '#'));) {
        at += 1 + strspn(at + 1, blanks);
        if (strncmp(at, "include", strlen("include")) != 0) continue;
        at += strlen("include");
        at += strspn(at, blanks);
        if ((*at != '"' && *at != '<') || at[1] == '/') return true;
    }
    return false;
}

bool jit_may_read_files(const struct jit_source *source) {
    const char *options = source->options ? source->options : "";
    for (size_t i = 0; i < source->include_count; i++)
        if (includes_by_path(source->includes[i].text)) return true;
    return strstr(options, "-I") || strstr(options, "-include") || includes_by_path(source->text);
}

tsr_status jit_build(const struct compiler_ops *compiler, const struct jit_source *source,
                     struct blob *image, bool *compiled, struct error *error) {
    *image = (struct blob){0};
    *compiled = false;
    tsr_status status = compiler->load(0, error);
    if (status) return status;
    if (jit_may_read_files(source)) {
        *compiled = true;
        return compiler->compile(source, image, NULL, error);
    }

    struct digest key = disk_digest_string(compiler->identity(source), source->text);
    key = digest_add(key, (uint64_t)source->arch);
    key = disk_digest_string(disk_digest_string(key, source->options), source->name);
    for (size_t i = 0; i < source->include_count; i++)
        key = jit_digest_include(key, &source->includes[i]);
    struct disk_lock lock;
    if (disk_read_or_lock(key, image, &lock)) return TSR_OK;

    *compiled = true;
    status = compiler->compile(source, image, NULL, error);
    if (!status) disk_write(key, image->data, image->size);
    disk_unlock(&lock);
    return status;
}
