/* Each array has whole pages, with one to spare, which it unmaps by itself. */
#include "machine/pages.h"

#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

/* Arrays start at different places in 4 KiB. Otherwise a loop over several of them would use the
 * same sets of the cache for all, and its loads would seem to depend on its stores. */
enum { STAGGER = 5 * CACHE_LINE, STAGGER_WITHIN = 4096 };
enum { HUGE_PAGE = 2 << 20, STRETCH = 64 << 20 };

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t extent_of(size_t size) {
    return round_up(size + STAGGER_WITHIN, page_size());
}

static char *map(size_t size) {
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL;
    madvise(start, size, MADV_HUGEPAGE);
    return start;
}

static void start_stretch(struct pages *pages) {
    pages_destroy(pages);
    char *start = map(STRETCH);
    if (!start) return;
    pages->next = start + (-(uintptr_t)start & (HUGE_PAGE - 1));
    pages->end = start + STRETCH;
    if (pages->next > start) munmap(start, (size_t)(pages->next - start));
}

void *pages_take(struct pages *pages, size_t size, size_t alignment) {
    size_t extent = extent_of(size);
    if (extent < STRETCH / 2 && extent > (size_t)(pages->end - pages->next)) start_stretch(pages);
    char *start = pages->next;
    if (extent <= (size_t)(pages->end - pages->next))
        pages->next += extent;
    else if (!(start = map(extent)))
        return NULL;
    return start + pages->taken++ * round_up(STAGGER, alignment) % STAGGER_WITHIN;
}

void pages_give_back(void *data, size_t size) {
    munmap((char *)data - (uintptr_t)data % page_size(), extent_of(size));
}

void pages_destroy(struct pages *pages) {
    if (pages->next != pages->end) munmap(pages->next, (size_t)(pages->end - pages->next));
    pages->next = pages->end = NULL;
}
