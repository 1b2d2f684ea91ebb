/* Each array has whole pages of its own, with room to stagger its start, and is unmapped by
 * itself. */
#include "device/host/pages.h"

#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

/* Arrays start at different places in 4 KiB. Otherwise a loop over several of them would use the
 * same sets of the cache for all, and its loads would seem to depend on its stores. */
enum { STAGGER = 5 * CACHE_LINE, STAGGER_WITHIN = 4096 };
enum { HUGE_PAGE = 2 << 20, MAPPING_BYTES = 64 << 20 };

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

static void end_mapping(struct pages *pages) {
    if (pages->next != pages->end) munmap(pages->next, (size_t)(pages->end - pages->next));
    pages->next = pages->end = NULL;
}

static void start_mapping(struct pages *pages) {
    end_mapping(pages);
    char *start = map(MAPPING_BYTES);
    if (!start) return;
    pages->next = start + (-(uintptr_t)start & (HUGE_PAGE - 1));
    pages->end = start + MAPPING_BYTES;
    if (pages->next > start) munmap(start, (size_t)(pages->next - start));
}

/* The first word of a spare array is its extent. An atomic exchange passes it between threads. */
static void replace_spare(_Atomic(size_t *) *slot, size_t *spare) {
    size_t *old = atomic_exchange(slot, spare);
    if (old) munmap(old, *old);
}

static char *take_spare(struct pages *pages, size_t extent) {
    for (size_t slot = 0; slot < COUNT_OF(pages->spare); slot++) {
        size_t *spare = atomic_exchange(&pages->spare[slot], NULL);
        if (spare && *spare == extent) return (char *)spare;
        if (spare) replace_spare(&pages->spare[slot], spare);
    }
    return NULL;
}

static bool can_serve(size_t freed, size_t extent) {
    return extent > HUGE_PAGE + STAGGER_WITHIN && extent <= freed && freed / 2 < extent;
}

static char *take_aside(struct pages *pages, size_t extent) {
    size_t last = atomic_exchange(&pages->last_extent, 0);
    if (last) atomic_store(&pages->is_cycling, can_serve(last, extent));
    size_t *aside = atomic_exchange(&pages->aside, NULL);
    if (!aside) return NULL;
    size_t kept = can_serve(*aside, extent) ? extent : 0;
    if (*aside > kept) munmap((char *)aside + kept, *aside - kept);
    return kept ? (char *)aside : NULL;
}

static char *take_new(struct pages *pages, size_t extent) {
    if (extent < MAPPING_BYTES / 2 && extent > (size_t)(pages->end - pages->next))
        start_mapping(pages);
    if (extent > (size_t)(pages->end - pages->next)) return map(extent);
    pages->next += extent;
    return pages->next - extent;
}

void *pages_take(struct pages *pages, size_t size, size_t alignment) {
    char *start = take_aside(pages, extent_of(size));
    if (!start && size <= HUGE_PAGE) start = take_spare(pages, extent_of(size));
    if (!start && !(start = take_new(pages, extent_of(size)))) return NULL;
    return start + pages->taken++ * round_up(STAGGER, alignment) % STAGGER_WITHIN;
}

static size_t *start_of(void *data) {
    return (size_t *)((char *)data - (uintptr_t)data % page_size());
}

void pages_give_back(struct pages *pages, void *data, size_t size) {
    size_t *start = start_of(data);
    if (size > HUGE_PAGE) {
        munmap(start, extent_of(size));
        return;
    }
    *start = extent_of(size);
    replace_spare(&pages->spare[atomic_fetch_add(&pages->given, 1) % COUNT_OF(pages->spare)],
                  start);
}

void pages_set_aside(struct pages *pages, void *data, size_t size) {
    if (size > HUGE_PAGE) atomic_store(&pages->last_extent, extent_of(size));
    if (size <= HUGE_PAGE || !atomic_load(&pages->is_cycling)) {
        pages_give_back(pages, data, size);
        return;
    }
    *start_of(data) = extent_of(size);
    replace_spare(&pages->aside, start_of(data));
}

void pages_trim(struct pages *pages) {
    replace_spare(&pages->aside, NULL);
}

void pages_destroy(struct pages *pages) {
    pages_trim(pages);
    end_mapping(pages);
    for (size_t slot = 0; slot < COUNT_OF(pages->spare); slot++)
        replace_spare(&pages->spare[slot], NULL);
}
