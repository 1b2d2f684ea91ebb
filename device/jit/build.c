/* Compiling through the cache, for any back end's compiler. */
#include "device/jit/jit.h"

#include "base/text.h"

const char *jit_unmarked(const char *text) {
    return text + text_mark_size(text);
}

static struct digest digest_include(struct digest key, const tsr_include *include) {
    return disk_digest_string(disk_digest_string(key, include->name), include->text);
}

struct digest jit_digest_headers(struct digest key, const tsr_include *standard) {
    for (const tsr_include *header = standard; header->name; header++)
        key = digest_include(key, header);
    for (const tsr_include *header = device_headers; header->name; header++)
        key = digest_include(key, header);
    return key;
}

static void add_header(include_list *headers, const tsr_include *include) {
    VEC_EACH(earlier, headers)
        if (!strcmp(earlier->name, include->name)) return;
    VEC_PUSH(headers, (tsr_include){include->name, jit_unmarked(include->text)});
}

include_list jit_headers(const struct jit_source *source, const tsr_include *standard) {
    include_list headers = {0};
    for (size_t i = 0; i < source->include_count; i++)
        add_header(&headers, &source->includes[i]);
    for (const tsr_include *header = standard; header->name; header++)
        add_header(&headers, header);
    for (const tsr_include *header = device_headers; header->name; header++)
        add_header(&headers, header);
    return headers;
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

void jit_add_options(option_list *options, const struct jit_source *source) {
    char *words = memory_string(source->options ? source->options : "");
    for (char *rest = words, *word; (word = strsep(&rest, " \t\r\n"));) {
        const char *previous = options->count ? options->at[options->count - 1] : "";
        if (*word) VEC_PUSH(options, copy_option(word, previous, source->directory));
    }
    free(words);
}

/* Warnings must not crowd the first error out of the message. */
const char *jit_log_excerpt(char *log) {
    for (size_t size = strlen(log); size && log[size - 1] == '\n';)
        log[--size] = '\0';
    const char *at = strstr(log, "error");
    if (!at || at - log < ERROR_TEXT / 4) return log;
    while (at > log && at[-1] != '\n')
        at--;
    return at;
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
        key = digest_include(key, &source->includes[i]);
    struct disk_lock lock;
    if (disk_read_or_lock(key, image, &lock)) return TSR_OK;

    *compiled = true;
    status = compiler->compile(source, image, NULL, error);
    if (!status) disk_write(key, image->data, image->size);
    disk_unlock(&lock);
    return status;
}
