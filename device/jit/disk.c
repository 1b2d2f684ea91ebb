/* The cache on disk: one file for each key, under $XDG_CACHE_HOME/tessera.
 *
 * An entry appears whole, by a rename, and is checked against its digest when read. So locks only
 * save work, and nothing goes wrong where they fail, or when files are deleted at any moment.
 *
 * Listing a large folder is too slow to do for every entry. So each writer adds its entry's size to
 * a total in the file ".usage", and lists the folder only when that passes TSR_CACHE_SIZE, cannot
 * be locked or read, or is due to be checked. */
#include "device/jit/jit.h"

#include "base/files.h"
#include "base/settings.h"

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

/* After this long, the holder of an entry's lock or of the total is taken to have stopped. */
enum { LOCK_TIMEOUT_S = 120, USAGE_TIMEOUT_S = 5, LONGEST_PAUSE_US = 50000 };

/* A file's modification time is the time of its last use, to within an hour. A file takes whole
 * blocks. */
enum { FRESH_S = 3600, BLOCK = 4096 };

/* The total misses files that others copy into the folder, so it is checked against a listing.
 * Checks take one part in CHECK_RATIO of the time. Eviction frees one part in SLACK of the
 * limit. */
enum { CHECK_RATIO = 1000, SLACK = 8, KEY_DIGITS = 32 };

struct usage {
    int64_t bytes;
    int64_t check_at; /* in nanoseconds of the calendar's time, which hosts share */
};

struct entry_header {
    char magic[8];
    uint64_t version;
    struct digest key, contents;
};

struct path {
    char text[PATH_MAX]; /* empty if there is no place for a cache */
};

/* As the XDG specification says, a relative path is ignored. It would move with chdir. */
static struct path path_in_cache(const char *name) {
    const char *root = getenv("XDG_CACHE_HOME");
    const char *below = "";
    if (!root || *root != '/') {
        root = getenv("HOME");
        below = "/.cache";
    }
    struct path path = {""};
    if (root && *root == '/' &&
        snprintf(path.text, sizeof path.text, "%s%s/tessera/%s", root, below, name) >=
            (int)sizeof path.text)
        *path.text = '\0';
    return path;
}

static struct path path_of(struct digest key, const char *suffix) {
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64 "%s", key.a, key.b, suffix);
    return path_in_cache(name);
}

static void make_folders(struct path path) {
    for (char *slash = path.text; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path.text, S_IRWXU);
    }
}

static int open_to_lock(struct path path) {
    hold_standard_descriptors();
    return open(path.text, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR);
}

static bool lock_within(int file, int seconds) {
    int64_t deadline = clock_ns() + seconds * INT64_C(1000000000);
    for (int64_t pause = 500; flock(file, LOCK_EX | LOCK_NB);) {
        if (errno != EWOULDBLOCK || clock_ns() >= deadline) return false;
        pause = min64(2 * pause, LONGEST_PAUSE_US);
        usleep((useconds_t)pause);
    }
    return true;
}

static struct entry_header header_of(struct digest key, const void *data, size_t size) {
    return (struct entry_header){"tessera", FORMAT_VERSION, key,
                                 disk_digest_bytes(DIGEST_EMPTY, data, size)};
}

bool disk_read(struct digest key, struct blob *blob) {
    *blob = (struct blob){0};
    hold_standard_descriptors();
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

/* ---- The limit ---- */

struct kept_file {
    char name[KEY_DIGITS + 8];
    int64_t used; /* in nanoseconds */
    int64_t size;
};

static int64_t nanoseconds(struct timespec time) {
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static int64_t calendar_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return nanoseconds(now);
}

static int64_t space_for(size_t file_size) {
    return (int64_t)round_up(file_size ? file_size : 1, BLOCK);
}

static int newest_first(const void *x, const void *y) {
    int64_t first = ((const struct kept_file *)x)->used;
    int64_t second = ((const struct kept_file *)y)->used;
    return (first < second) - (first > second);
}

/* Accepts entries, and the drafts and locks that killed processes leave. A recent draft or lock may
 * be in use, and other files are not the cache's. */
static bool read_kept(DIR *folder, const char *name, struct kept_file *file) {
    struct stat about;
    if (strspn(name, "0123456789abcdef") != KEY_DIGITS || strlen(name) >= sizeof file->name ||
        (name[KEY_DIGITS] && name[KEY_DIGITS] != '.') ||
        fstatat(dirfd(folder), name, &about, AT_SYMLINK_NOFOLLOW) ||
        (name[KEY_DIGITS] && about.st_mtime >= time(NULL) - FRESH_S))
        return false;
    *file = (struct kept_file){.used = nanoseconds(about.st_mtim),
                               .size = space_for((size_t)about.st_size)};
    memcpy(file->name, name, strlen(name));
    return true;
}

/* Lists the folder, and evicts files if they take more than `limit`. Returns what they then take.
 */
static int64_t count_and_evict(int64_t limit) {
    hold_standard_descriptors();
    DIR *folder = opendir(path_in_cache("").text);
    if (!folder) return 0;
    VEC(struct kept_file) files = {0};
    struct kept_file found;
    int64_t total = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        if (!read_kept(folder, entry->d_name, &found)) continue;
        VEC_PUSH(&files, found);
        total += found.size;
    }
    if (files.count && total > limit) qsort(files.at, files.count, sizeof found, newest_first);
    int64_t goal = total > limit ? limit - limit / SLACK : limit;
    while (files.count && total > (files.count > 1 ? goal : limit)) {
        const struct kept_file *oldest = &files.at[--files.count];
        unlinkat(dirfd(folder), oldest->name, 0);
        total -= oldest->size;
    }
    VEC_FREE(&files);
    closedir(folder);
    return total;
}

/* Called after the entry's rename, so a concurrent listing can at worst count the entry twice. */
static void add_to_usage(int64_t bytes, int64_t limit) {
    int file = open_to_lock(path_in_cache(".usage"));
    bool locked = file >= 0 && lock_within(file, USAGE_TIMEOUT_S);
    struct usage usage;
    int64_t now = calendar_ns();
    if (locked && pread(file, &usage, sizeof usage, 0) == (ssize_t)sizeof usage &&
        now < usage.check_at && usage.bytes >= 0 && usage.bytes <= limit - bytes) {
        usage.bytes += bytes;
    } else {
        usage.bytes = count_and_evict(limit);
        usage.check_at = now + CHECK_RATIO * (calendar_ns() - now);
    }
    /* A total that lacks this entry must not stay. */
    if (!locked || pwrite(file, &usage, sizeof usage, 0) != (ssize_t)sizeof usage)
        unlink(path_in_cache(".usage").text);
    if (file >= 0) close(file);
}

/* ---- Writing ---- */

static bool write_entry(const struct path *path, struct digest key, const void *data, size_t size) {
    struct path draft = path_of(key, ".XXXXXX");
    struct entry_header header = header_of(key, data, size);
    make_folders(draft);
    hold_standard_descriptors();
    int file = mkostemp(draft.text, O_CLOEXEC);
    bool written = file >= 0 && write(file, &header, sizeof header) == (ssize_t)sizeof header &&
                   write(file, data, size) == (ssize_t)size;
    if (file >= 0 && close(file)) written = false;
    if (written && !rename(draft.text, path->text)) return true;
    report_unwritable(path);
    if (file >= 0) unlink(draft.text);
    return false;
}

void disk_write(struct digest key, const void *data, size_t size) {
    struct settings settings;
    if (settings_read(&settings, &(struct error){0})) return;
    int64_t limit = settings.cache_size - BLOCK; /* less the total's own file */
    int64_t space = space_for(sizeof(struct entry_header) + size);
    struct path path = path_of(key, "");
    if (space <= limit && write_entry(&path, key, data, size)) add_to_usage(space, limit);
}

bool disk_read_or_lock(struct digest key, struct blob *blob, struct disk_lock *lock) {
    if (disk_read(key, blob)) return true;
    struct path path = path_of(key, ".lock");
    make_folders(path);
    *lock = (struct disk_lock){key, open_to_lock(path)};
    struct stat about;
    /* If the holder has unlocked and left no entry, all the processes that waited make their own at
     *  the same time. */
    if (lock->file >= 0 && lock_within(lock->file, LOCK_TIMEOUT_S) &&
        (fstat(lock->file, &about) || about.st_nlink == 0)) {
        close(lock->file);
        lock->file = -1;
    }
    if (!disk_read(key, blob)) return false;
    disk_unlock(lock);
    return true;
}

void disk_unlock(const struct disk_lock *lock) {
    if (lock->file < 0) return;
    unlink(path_of(lock->key, ".lock").text);
    close(lock->file);
}

void *tsr_cache_get(const char *key, void *(*make)(void *user, size_t *size), void *user,
                    size_t *size) {
    struct digest digest =
        disk_digest_string(disk_digest_string(DIGEST_EMPTY, "tsr_cache_get"), key);
    struct blob blob;
    struct disk_lock lock;
    if (!disk_read_or_lock(digest, &blob, &lock)) {
        blob.data = make(user, &blob.size);
        if (blob.data) disk_write(digest, blob.data, blob.size);
        disk_unlock(&lock);
    }
    *size = blob.data ? blob.size : 0;
    return blob.data;
}
