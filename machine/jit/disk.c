/* The cache on disk: one file for each key, under $XDG_CACHE_HOME/tessera.
 *
 * An entry appears whole, by a rename, and is checked against its digest when read. So locks only
 * save work, and nothing goes wrong where they fail, or when files are deleted at any moment. */
#include "machine/jit/jit.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { FORMAT_VERSION = 1, LARGEST_ENTRY = 1 << 30 };

/* Past this, whoever holds a claim is taken to be stopped. */
enum { PATIENCE_S = 120, LONGEST_PAUSE_US = 50000 };

/* A file's time of change is that of its last use, to within an hour. Each takes whole blocks. */
enum { FRESH_S = 3600, BLOCK = 4096 };

/* The folder is trimmed about once for each TRIM_EVERY bytes that anyone writes to it. */
enum { MOST_BYTES = 256 << 20, TRIM_EVERY = 16 << 20, KEY_DIGITS = 32 };

struct entry_header {
    char magic[8];
    uint64_t version;
    struct digest key, contents;
};

struct path {
    char text[PATH_MAX]; /* empty if there is no place for a cache */
};

static struct path path_of(struct digest key, const char *suffix) {
    const char *root = getenv("XDG_CACHE_HOME");
    const char *below = "";
    if (!root || *root != '/') {
        root = getenv("HOME");
        below = "/.cache";
    }
    struct path path = {""};
    if (root && *root == '/' &&
        snprintf(path.text, sizeof path.text, "%s%s/tessera/%016" PRIx64 "%016" PRIx64 "%s", root,
                 below, key.a, key.b, suffix) >= (int)sizeof path.text)
        *path.text = '\0';
    return path;
}

static void make_folders(struct path path) {
    for (char *slash = path.text; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path.text, S_IRWXU);
    }
}

static struct entry_header header_of(struct digest key, const void *data, size_t size) {
    return (struct entry_header){"tessera", FORMAT_VERSION, key,
                                 digest_bytes(DIGEST_EMPTY, data, size)};
}

bool disk_read(struct digest key, struct blob *blob) {
    *blob = (struct blob){0};
    int file = open(path_of(key, "").text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return false;
    struct stat about;
    struct entry_header header;
    bool good = !fstat(file, &about) && about.st_size > (off_t)sizeof header &&
                about.st_size < LARGEST_ENTRY &&
                read(file, &header, sizeof header) == (ssize_t)sizeof header;
    if (good) {
        blob->size = (size_t)about.st_size - sizeof header;
        blob->data = memory_zeroed(blob->size, 1);
        good = read(file, blob->data, blob->size) == (ssize_t)blob->size;
        struct entry_header expected = header_of(key, blob->data, blob->size);
        good = good && !memcmp(&header, &expected, sizeof header);
    }
    if (good && about.st_mtime < time(NULL) - FRESH_S) futimens(file, NULL);
    close(file);
    if (good) return true;
    free(blob->data);
    *blob = (struct blob){0};
    return false;
}

static void report_unwritable(const struct path *path) {
    static atomic_flag reported = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&reported)) return;
    fprintf(stderr,
            "tessera: compiled and tuned kernels are not kept (%s: %s); set XDG_CACHE_HOME to a "
            "folder that can be written\n",
            *path->text ? path->text : "HOME",
            *path->text ? strerror(errno) : "it names no folder");
}

struct kept_file {
    char name[KEY_DIGITS + 8];
    time_t used;
    size_t size;
};

static int newest_first(const void *x, const void *y) {
    time_t first = ((const struct kept_file *)x)->used;
    time_t second = ((const struct kept_file *)y)->used;
    return (first < second) - (first > second);
}

/* Entries, and the drafts and locks that killed processes leave. Other files are not ours. */
static bool read_kept(DIR *folder, const char *name, struct kept_file *file) {
    struct stat about;
    if (strspn(name, "0123456789abcdef") != KEY_DIGITS || strlen(name) >= sizeof file->name ||
        (name[KEY_DIGITS] && name[KEY_DIGITS] != '.') ||
        fstatat(dirfd(folder), name, &about, AT_SYMLINK_NOFOLLOW))
        return false;
    *file = (struct kept_file){.used = about.st_mtime,
                               .size = round_up((size_t)about.st_size + 1, BLOCK)};
    memcpy(file->name, name, strlen(name));
    return true;
}

static void trim_folder_of(struct path path) {
    *strrchr(path.text, '/') = '\0';
    DIR *folder = opendir(path.text);
    if (!folder) return;
    VEC(struct kept_file) files = {0};
    struct kept_file found;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (read_kept(folder, entry->d_name, &found)) VEC_PUSH(&files, found);
    if (files.count) qsort(files.at, files.count, sizeof found, newest_first);
    size_t total = 0;
    VEC_EACH(file, &files) {
        total += file->size;
        if (total > MOST_BYTES && file != files.at) unlinkat(dirfd(folder), file->name, 0);
    }
    VEC_FREE(&files);
    closedir(folder);
}

void disk_write(struct digest key, const void *data, size_t size) {
    struct path path = path_of(key, "");
    struct path draft = path_of(key, ".XXXXXX");
    struct entry_header header = header_of(key, data, size);
    make_folders(path);
    int file = mkostemp(draft.text, O_CLOEXEC);
    bool written = file >= 0 && write(file, &header, sizeof header) == (ssize_t)sizeof header &&
                   write(file, data, size) == (ssize_t)size;
    if (file >= 0 && close(file)) written = false;
    if (written && !rename(draft.text, path.text)) {
        /* Keys are as good as random, so processes need keep no count between them. */
        if (key.a % TRIM_EVERY < round_up(size, BLOCK)) trim_folder_of(path);
        return;
    }
    report_unwritable(&path);
    if (file >= 0) unlink(draft.text);
}

bool disk_read_or_claim(struct digest key, struct blob *blob, struct disk_claim *claim) {
    if (disk_read(key, blob)) return true;
    struct path path = path_of(key, ".lock");
    make_folders(path);
    *claim = (struct disk_claim){
        key, open(path.text, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR)};
    int64_t deadline = clock_ns() + PATIENCE_S * INT64_C(1000000000);
    int64_t pause = 500;
    while (claim->lock >= 0 && flock(claim->lock, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK &&
           clock_ns() < deadline) {
        pause = min64(2 * pause, LONGEST_PAUSE_US);
        usleep((useconds_t)pause);
    }
    if (!disk_read(key, blob)) return false;
    disk_unclaim(claim);
    return true;
}

void disk_unclaim(const struct disk_claim *claim) {
    if (claim->lock < 0) return;
    unlink(path_of(claim->key, ".lock").text);
    close(claim->lock);
}
