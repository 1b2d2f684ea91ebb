/* Comparing values but for their padding. The program's compiler clears the padding in bytes of all
 * ones, which makes a mask; see tsr_padding.h. A value belongs to no runtime, so each distinct mask
 * is kept for as long as the process lasts. */
#include "runtime/check/check.h"

enum { FIRST_MASK = TSR_PADDING_NONE_ + 1, MOST_ALIGNMENT = 4096 };

struct mask {
    size_t number, size;
    unsigned char *bits;
};

int tsr_padding_wanted_;

static struct {
    pthread_mutex_t lock;
    struct table by_bits;
    VEC(const struct mask *) by_number;
} masks = {.lock = PTHREAD_MUTEX_INITIALIZER};

void value_want_padding(void) {
    __atomic_store_n(&tsr_padding_wanted_, 1, __ATOMIC_RELAXED);
}

/* The compiler takes it to be aligned as the value's type is, which divides its size. The address
 * to free is kept before it. */
void *tsr_padding_begin_(size_t size) {
    size_t alignment =
        (size_t)max64(min64((int64_t)(size & -size), MOST_ALIGNMENT), sizeof(void *));
    char *block = memory_resize(NULL, size + alignment, 1);
    char *bits = (char *)round_up((uintptr_t)block + 1, alignment);
    ((char **)bits)[-1] = block;
    return memset(bits, 0xff, size);
}

static size_t number_of(const unsigned char *bits, size_t size) {
    struct digest key = digest_bytes(DIGEST_EMPTY, bits, size);
    pthread_mutex_lock(&masks.lock);
    struct mask *mask = table_find(&masks.by_bits, key);
    if (!mask) {
        mask = NEW(struct mask);
        *mask = (struct mask){FIRST_MASK + masks.by_number.count, size, memory_clone(bits, size)};
        table_insert(&masks.by_bits, key, mask);
        VEC_PUSH(&masks.by_number, mask);
    }
    pthread_mutex_unlock(&masks.lock);
    return mask->number;
}

size_t tsr_padding_end_(void *mask, size_t size) {
    const unsigned char *bits = mask;
    size_t whole = 0;
    while (whole < size && bits[whole] == 0xff)
        whole++;
    size_t number = whole == size ? TSR_PADDING_NONE_ : number_of(bits, size);
    free(((char **)mask)[-1]);
    return number;
}

/* NULL unless the value has a mask that fits it. */
static const struct mask *mask_of(const tsr_value *value) {
    size_t at = value->padding_ - FIRST_MASK;
    pthread_mutex_lock(&masks.lock);
    const struct mask *mask = at < masks.by_number.count ? masks.by_number.at[at] : NULL;
    pthread_mutex_unlock(&masks.lock);
    return mask && mask->size >= value->size ? mask : NULL;
}

bool value_digest(const tsr_value *value, struct digest *digest) {
    *digest = digest_add(*digest, value->size);
    if (!value->size) return true;
    const struct mask *mask = mask_of(value);
    if (!mask && value->padding_ != TSR_PADDING_NONE_) return false;

    unsigned char *bytes = memory_clone(value->data, value->size);
    for (size_t at = 0; mask && at < value->size; at++)
        bytes[at] &= mask->bits[at];
    *digest = digest_bytes(*digest, bytes, value->size);
    free(bytes);
    return true;
}
