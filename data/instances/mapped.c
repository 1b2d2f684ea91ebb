/* See mapped.h. All slots are allocated at the start, since allocating may wait for the device. */
#include "data/instances/mapped.h"

enum { SLOT_BYTES = 512, WORDS = 8, WORD_BITS = 64 };

struct mapped_slots {
    char *data;
    _Atomic uint64_t taken[WORDS]; /* only the program's thread sets a bit */
};

void mapped_open(struct memory *memory) {
    char *data = memory->gpu
                     ? device_allocate_mapped(memory->gpu, (size_t)WORDS * WORD_BITS * SLOT_BYTES)
                     : NULL;
    if (data) (memory->mapped = NEW(struct mapped_slots))->data = data;
}

void mapped_close(struct memory *memory) {
    if (memory->mapped) device_release_mapped(memory->gpu, memory->mapped->data);
    free(memory->mapped);
}

void mapped_take(struct memory *memory, struct allocation *allocation) {
    struct mapped_slots *slots = memory->mapped;
    if (!slots || allocation->size > SLOT_BYTES ||
        ((uintptr_t)slots->data | SLOT_BYTES) % allocation->alignment)
        return;
    for (size_t w = 0; w < WORDS; w++) {
        uint64_t untaken = ~atomic_load(&slots->taken[w]);
        if (!untaken) continue;
        size_t bit = (size_t)__builtin_ctzll(untaken);
        atomic_fetch_or(&slots->taken[w], UINT64_C(1) << bit);
        allocation->raw = allocation->data = slots->data + (w * WORD_BITS + bit) * SLOT_BYTES;
        allocation->is_mapped = true;
        return;
    }
}

void mapped_give_back(struct memory *memory, const struct allocation *allocation) {
    size_t slot = (size_t)(allocation->data - memory->mapped->data) / SLOT_BYTES;
    atomic_fetch_and(&memory->mapped->taken[slot / WORD_BITS], ~(UINT64_C(1) << slot % WORD_BITS));
}
