/* See allocator.h. */
#include "tests/faults/allocator.h"

#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_BLOCKS = 1 << 16 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_on, fails_permanently;
static long failing_number;
static struct allocator_stats stats;
static void *blocks[MAX_BLOCKS];

static bool is_refused(size_t size) {
    pthread_mutex_lock(&lock);
    long number = is_on ? ++stats.allocations : 0;
    bool refused = is_on && failing_number &&
                   (number == failing_number || (fails_permanently && number > failing_number));
    if (refused) stats.refused = size;
    pthread_mutex_unlock(&lock);
    if (refused) errno = ENOMEM;
    return refused;
}

static void *track_block(void *block) {
    pthread_mutex_lock(&lock);
    if (stats.blocks == MAX_BLOCKS) abort();
    if (is_on && block) blocks[stats.blocks++] = block;
    pthread_mutex_unlock(&lock);
    return block;
}

static void untrack_block(const void *block) {
    pthread_mutex_lock(&lock);
    long at = stats.blocks - 1;
    while (at >= 0 && blocks[at] != block)
        at--;
    if (at >= 0) blocks[at] = blocks[--stats.blocks];
    pthread_mutex_unlock(&lock);
}

static void count_pages(size_t size, long sign) {
    size_t page = (size_t)getpagesize();
    pthread_mutex_lock(&lock);
    stats.page_bytes += sign * (long)((size + page - 1) / page * page);
    pthread_mutex_unlock(&lock);
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker gives these names
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_reallocarray(void *old, size_t count, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size);
int __real_posix_memalign(void **block, size_t alignment, size_t size);
void __real_free(void *block);
void *__real_mmap64(void *at, size_t size, int protection, int flags, int fd, off_t offset);
int __real_munmap(void *at, size_t size);

void *__wrap_malloc(size_t size) {
    return is_refused(size) ? NULL : track_block(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size) {
    return is_refused(count * size) ? NULL : track_block(__real_calloc(count, size));
}

void *__wrap_reallocarray(void *old, size_t count, size_t size) {
    if (is_refused(count * size)) return NULL;
    untrack_block(old);
    return track_block(__real_reallocarray(old, count, size));
}

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    return is_refused(size) ? NULL : track_block(__real_aligned_alloc(alignment, size));
}

int __wrap_posix_memalign(void **block, size_t alignment, size_t size) {
    int code = is_refused(size) ? ENOMEM : __real_posix_memalign(block, alignment, size);
    if (!code) track_block(*block);
    return code;
}

void __wrap_free(void *block) {
    if (block) untrack_block(block);
    __real_free(block);
}

void *__wrap_mmap64(void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    void *pages =
        is_refused(size) ? MAP_FAILED : __real_mmap64(at, size, protection, flags, fd, offset);
    if (pages != MAP_FAILED && !(flags & MAP_FIXED)) count_pages(size, 1);
    return pages;
}

int __wrap_munmap(void *at, size_t size) {
    count_pages(size, -1);
    return __real_munmap(at, size);
}
// NOLINTEND(bugprone-reserved-identifier)

void allocator_start(long failing, bool permanently) {
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
    pthread_mutex_lock(&lock);
    stats = (struct allocator_stats){0};
    failing_number = failing;
    fails_permanently = permanently;
    is_on = true;
    pthread_mutex_unlock(&lock);
}

struct allocator_stats allocator_stop(void) {
    pthread_mutex_lock(&lock);
    is_on = false;
    struct allocator_stats result = stats;
    pthread_mutex_unlock(&lock);
    return result;
}
