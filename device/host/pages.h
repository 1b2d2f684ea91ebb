/* Host memory for large arrays. It comes from mmap, so that freeing it is sure to give it back to
 * the system. Arrays are cut from long mappings, so that neighbours share huge pages. Another rank
 * copies from huge pages twice as fast, and no part of one is wasted. A struct of zeros is
 * empty. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

struct pages {
    char *next, *end;
    size_t taken; /* arrays */
    /* The last few freed arrays of up to 2 MiB are kept, because unmapping one would break up the
     * huge pages of its neighbours. */
    _Atomic(size_t *) spare[8];
    atomic_size_t given;

    /* See pages_set_aside. */
    _Atomic(size_t *) aside;
    atomic_size_t last_extent; /* of the last larger array that was freed, until the next take */
    atomic_bool is_cycling;    /* that take was of a similar size */
};

/* Only one thread at a time may take. The alignment is a power of two up to 4096. Returns NULL if
 * there is no memory. */
void *pages_take(struct pages *pages, size_t size, size_t alignment);
void pages_give_back(struct pages *pages, void *data, size_t size); /* any thread */

/* As pages_give_back. But if a loop keeps freeing and taking large arrays of similar sizes, the
 * last one is kept until the next take or pages_trim, which saves the loop its page faults. The
 * next take reuses or unmaps it, so the most memory that arrays take at once stays the same. */
void pages_set_aside(struct pages *pages, void *data, size_t size);
void pages_trim(struct pages *pages);

void pages_destroy(struct pages *pages);
