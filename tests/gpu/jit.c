/* Compiling, and the cache on disk. It needs no GPU; without NVRTC only the cache is tested. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "device/cuda/nvrtc.h"
#include "tests/gpu/support.h"

enum { RANKS = 72 };

static char folder[64];

static int new_cache(void **state) {
    strcpy(folder, "/tmp/tessera-test-XXXXXX");
    return !mkdtemp(folder) || setenv("XDG_CACHE_HOME", folder, 1) || unsetenv("TSR_CACHE_SIZE");
}

static int remove_cache(void **state) {
    struct outcome run = RUN(ARGS("rm", "-r", folder));
    outcome_free(&run);
    return run.status;
}

/* Opens the cache's one file. */
static int only_entry(void) {
    char path[128];
    snprintf(path, sizeof path, "%s/tessera", folder);
    DIR *entries = opendir(path);
    assert_non_null(entries);
    int file = -1;
    for (struct dirent *entry; (entry = readdir(entries));) {
        if (*entry->d_name == '.') continue;
        assert_int_equal(file, -1);
        file = openat(dirfd(entries), entry->d_name, O_RDWR);
    }
    closedir(entries);
    assert_true(file >= 0);
    return file;
}

static bool holds(struct digest key, const char *text) {
    struct blob blob;
    if (!disk_read(key, &blob)) return false;
    assert_int_equal(blob.size, strlen(text));
    assert_memory_equal(blob.data, text, blob.size);
    free(blob.data);
    return true;
}

static void test_any_damage_makes_an_entry_missing(void **state) {
    struct digest key = {1, 2};
    assert_false(holds(key, ""));
    disk_write(key, "payload", 7);
    assert_false(holds((struct digest){1, 3}, ""));
    int file = only_entry();
    char whole[256];
    ssize_t size = read(file, whole, sizeof whole);
    for (ssize_t at = 0; at < size; at++) {
        assert_true(holds(key, "payload"));
        assert_int_equal(pwrite(file, &(char){(char)(whole[at] ^ 1)}, 1, at), 1);
        assert_false(holds(key, ""));
        assert_int_equal(pwrite(file, whole, (size_t)size, 0), size);
        assert_return_code(ftruncate(file, at), 0);
        assert_false(holds(key, ""));
        assert_int_equal(pwrite(file, whole, (size_t)size, 0), size);
    }
    close(file);
}

/* Exits with 1 if it made the entry, and with 0 if it read it. */
static _Noreturn void want_entry(struct digest key) {
    struct blob blob;
    struct disk_lock lock;
    if (disk_read_or_lock(key, &blob, &lock))
        _exit(blob.size == 4 && !memcmp(blob.data, "made", 4) ? 0 : RANKS);
    usleep(20000);
    disk_write(key, "made", 4);
    disk_unlock(&lock);
    _exit(1);
}

static void test_one_of_72_makes_an_entry(void **state) {
    for (int rank = 0; rank < RANKS; rank++)
        if (!fork()) want_entry((struct digest){3, 4});
    int makers = 0;
    for (int rank = 0, status; rank < RANKS; rank++) {
        assert_true(wait(&status) > 0 && WIFEXITED(status));
        makers += WEXITSTATUS(status);
    }
    assert_int_equal(makers, 1);
    close(only_entry());
}

static void test_a_cache_that_cannot_be_written_is_done_without(void **state) {
    setenv("XDG_CACHE_HOME", "/dev/null/cache", 1);
    struct blob blob;
    struct disk_lock lock;
    assert_false(disk_read_or_lock((struct digest){5, 6}, &blob, &lock));
    disk_write(lock.key, "lost", 4);
    disk_unlock(&lock);
    assert_false(holds(lock.key, ""));
}

/* Makes a sparse file in the cache, or with a size of 0 only ages one. */
static void age_file(const char *name, off_t size, int days) {
    char path[128];
    snprintf(path, sizeof path, "%s/tessera/%s", folder, name);
    int file = open(path, O_RDWR | O_CREAT, 0600);
    if (size) assert_return_code(ftruncate(file, size), 0);
    struct timespec then = {time(NULL) - (time_t)days * 86400, 0};
    assert_return_code(futimens(file, (struct timespec[]){then, then}), 0);
    close(file);
}

static void assert_prints(const char *script, const char *text) {
    struct outcome run = RUN(ARGS("sh", "-c", script), .directory = folder);
    assert_string_equal(run.out, text);
    outcome_free(&run);
}

static void test_a_full_cache_loses_what_was_used_least_lately(void **state) {
    disk_write((struct digest){0, 1}, "used", 4);
    disk_write((struct digest){0, 2}, "unused", 6);
    age_file("00000000000000000000000000000001", 0, 9);
    age_file("00000000000000000000000000000002", 0, 8);
    age_file("0000000000000000000000000000000a.Xy12Zw", 1, 7);
    age_file("0000000000000000000000000000000b", 400 << 20, 3);
    age_file("0000000000000000000000000000000c", 400 << 20, 2);
    age_file("0000000000000000000000000000000d", 400 << 20, 1);
    age_file("0000000000000000000000000000000e.InUse1", 1 << 30, 0);
    age_file("notes.txt", 1 << 30, 10);
    assert_true(holds((struct digest){0, 1}, "used"));
    assert_prints("echo damaged > tessera/.usage", "");
    disk_write((struct digest){0, 3}, "new", 3);
    assert_prints("LC_ALL=C ls tessera | tr -d 0", "1\n3\nc\nd\ne.InUse1\nnotes.txt\n");
}

/* In blocks of 4 KiB. */
static long cache_blocks(void) {
    struct outcome run = RUN(ARGS("find", folder, "-type", "f", "-printf", "%s\n"));
    long blocks = 0;
    for (char *at = run.out; *at; at++)
        blocks += (strtol(at, &at, 10) + 4095) / 4096;
    outcome_free(&run);
    return blocks;
}

static void write_entries(uint64_t writer, uint64_t count) {
    static const char data[10000];
    for (uint64_t i = 0; i < count; i++)
        disk_write((struct digest){writer, i}, data,
                   1 + (writer * 7919 + i * 104729) % sizeof data);
}

static void test_many_writers_keep_to_the_limit(void **state) {
    enum { WRITERS = 12 };
    setenv("TSR_CACHE_SIZE", "400K", 1);
    for (uint64_t round = 0; round < 4; round++) {
        for (uint64_t w = 0; w < WRITERS; w++) {
            if (fork()) continue;
            write_entries(round * WRITERS + w, 20);
            _exit(0);
        }
        for (int w = 0, status; w < WRITERS; w++)
            assert_true(wait(&status) > 0 && status == 0);
        assert_in_range(cache_blocks(), 80, 100);
    }

    setenv("TSR_CACHE_SIZE", "40K", 1);
    for (uint64_t writer = 100; writer < 120; writer++) {
        write_entries(writer, 1);
        assert_in_range(cache_blocks(), 5, 10);
    }
}

static void test_an_entry_larger_than_the_limit_is_not_kept(void **state) {
    static const char large[9000] = "";
    setenv("TSR_CACHE_SIZE", "12K", 1);
    disk_write((struct digest){0, 1}, "small", 5);
    disk_write((struct digest){0, 2}, large, sizeof large);
    setenv("TSR_CACHE_SIZE", "0", 1);
    disk_write((struct digest){0, 3}, "small", 5);
    assert_prints("ls tessera | tr -d 0", "1\n");
}

static void test_a_relative_folder_is_ignored(void **state) {
    if (!fork()) {
        if (chdir(folder) || setenv("HOME", folder, 1) || setenv("XDG_CACHE_HOME", "here", 1))
            _exit(1);
        disk_write((struct digest){0, 1}, "kept", 4);
        _exit(chdir("/") || !holds((struct digest){0, 1}, "kept"));
    }
    int status;
    assert_true(wait(&status) > 0 && status == 0);
    assert_prints("ls -A", ".cache\n");
}

static void test_a_lock_takes_no_standard_descriptor(void **state) {
    if (!fork()) {
        struct disk_lock lock;
        close(STDOUT_FILENO);
        _exit(disk_read_or_lock((struct digest){0, 1}, &(struct blob){0}, &lock) ||
              lock.file <= STDERR_FILENO);
    }
    int status;
    assert_true(wait(&status) > 0 && status == 0);
}

static const tsr_include own_header = {"mine.h", "#define FACTOR 3"};
static const struct jit_source good = {
    .name = "scale",
    .text = "#include <tsr_view.h>\n#include \"mine.h\"\n"
            "static_assert(sizeof(tsr_view) == VIEW_SIZE && sizeof(tsr_tensor_map) == 128);\n"
            "extern \"C\" __global__ void scale(tsr_view x) { TSR_AT(int, x, 0) *= FACTOR; }",
    .includes = &own_header,
    .include_count = 1,
    .options = "-DVIEW_SIZE=152",
    .arch = 90,
};

static bool is_compiled(const struct jit_source *source) {
    struct blob cubin;
    bool compiled;
    assert_ok(jit_build(&nvrtc_compiler, source, &cubin, &compiled, &error));
    assert_non_null(memmem(cubin.data, cubin.size, ".text.scale", 11));
    free(cubin.data);
    return compiled;
}

static void test_a_source_is_compiled_once(void **state) {
    if (nvrtc_compiler.load(0, &error)) skip();
    assert_int_equal(sizeof(tsr_view), 152);
    assert_true(is_compiled(&good));
    assert_false(is_compiled(&good));
    int file = only_entry();
    assert_return_code(ftruncate(file, 500), 0);
    close(file);
    assert_true(is_compiled(&good));

    struct jit_source others[] = {good, good, good, good};
    others[0].arch = 80;
    others[1].options = " -DVIEW_SIZE=152\t-DMORE";
    others[2].includes = &(tsr_include){"mine.h", "#define FACTOR 4"};
    others[3].text = "extern \"C\" __global__ void scale() {}";
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_true(is_compiled(&others[i]));
    assert_false(is_compiled(&good));
}

static void test_a_header_in_a_file_is_never_stale(void **state) {
    if (nvrtc_compiler.load(0, &error)) skip();
    char *before = getcwd(NULL, 0);
    assert_return_code(chdir(folder), 0);
    FILE *file = fopen("mine.h", "w");
    assert_true(file && fputs(own_header.text, file) >= 0 && !fclose(file));

    struct blob cubin;
    struct jit_source source = good;
    source.include_count = 0;
    assert_int_equal(jit_build(&nvrtc_compiler, &source, &cubin, &(bool){0}, &error),
                     TSR_ERROR_ARGUMENT);
    assert_contains(error.text, "mine.h");
    source.options = "-DVIEW_SIZE=152 -I.";
    assert_true(is_compiled(&source) && is_compiled(&source));

    for (const char *const *start = ARGS("#include ", "#include", "# include \t", "#define MINE ");
         *start; start++) {
        char line[128];
        snprintf(line, sizeof line, "%s\"%s/mine.h\"\n%s", *start, folder,
                 strstr(*start, "MINE") ? "#include MINE" : "");
        source = good;
        source.text = "#include \"outer.h\"\nextern \"C\" __global__ void scale() {}";
        source.includes = &(tsr_include){"outer.h", line};
        assert_true(is_compiled(&source) && is_compiled(&source));
    }
    assert_return_code(chdir(before), 0);
    free(before);
}

static void test_a_relative_search_path_starts_from_the_given_directory(void **state) {
    if (nvrtc_compiler.load(0, &error)) skip();
    assert_prints("mkdir -p 'a b/in'; echo '#define FACTOR 3' > 'a b/in/mine.h'", "");
    char directory[128];
    snprintf(directory, sizeof directory, "%s/a b", folder);
    struct jit_source source = good;
    source.include_count = 0;
    source.directory = directory;
    for (const char *const *flag = ARGS("-I", "-I ", "--include-path=", "--include-path "); *flag;
         flag++) {
        char options[64];
        snprintf(options, sizeof options, "%sin -DVIEW_SIZE=152", *flag);
        source.options = options;
        assert_true(is_compiled(&source));
    }
}

static void test_mistakes_come_with_the_log(void **state) {
    if (nvrtc_compiler.load(0, &error)) skip();
    struct blob cubin;
    struct jit_source source = good;
    source.text = "\n\n__global__ void scale() { missing = 1; }";
    assert_int_equal(nvrtc_compiler.compile(&source, &cubin, NULL, &error), TSR_ERROR_ARGUMENT);
    assert_contains(error.text, "scale(3): error: identifier \"missing\" is undefined");
    source = good;
    source.options = "--no-such-option";
    assert_int_equal(nvrtc_compiler.compile(&source, &cubin, NULL, &error), TSR_ERROR_ARGUMENT);
    assert_contains(error.text, "--no-such-option");
}

#define WITH_CACHE(test) cmocka_unit_test_setup_teardown(test, new_cache, remove_cache)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_CACHE(test_any_damage_makes_an_entry_missing),
        WITH_CACHE(test_one_of_72_makes_an_entry),
        WITH_CACHE(test_a_cache_that_cannot_be_written_is_done_without),
        WITH_CACHE(test_a_full_cache_loses_what_was_used_least_lately),
        WITH_CACHE(test_many_writers_keep_to_the_limit),
        WITH_CACHE(test_an_entry_larger_than_the_limit_is_not_kept),
        WITH_CACHE(test_a_relative_folder_is_ignored),
        WITH_CACHE(test_a_lock_takes_no_standard_descriptor),
        WITH_CACHE(test_a_source_is_compiled_once),
        WITH_CACHE(test_a_header_in_a_file_is_never_stale),
        WITH_CACHE(test_a_relative_search_path_starts_from_the_given_directory),
        WITH_CACHE(test_mistakes_come_with_the_log),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
