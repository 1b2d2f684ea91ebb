/* Compares values, ignoring their padding, and checks their types. The program's compiler clears
 * the padding in bytes of all ones, which makes a mask; see tsr_padding.h. A value belongs to no
 * runtime, so each distinct mask is kept for as long as the process lasts. */
#include "runtime/context/values.h"

#include <stdatomic.h>

enum { FIRST_MASK = TSR_PADDING_NONE_ + 1, MOST_ALIGNMENT = 4096 };

/* Further types of struct count as of unknown padding. */
enum { MOST_MASKS = 1 << 14 };

/* The kind of number comes between the two. An offset is stored plus one. */
enum { PADDING_BITS = 0xffffff, STEP_OFFSET_SHIFT = 32 };

struct mask {
    size_t number, size;
    unsigned char *bits;
};

int tsr_padding_wanted_;

static struct {
    pthread_mutex_t lock;
    struct table by_bits;
} masks = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Launches read it with no lock. */
static _Atomic(const struct mask *) masks_by_number[MOST_MASKS];

void value_want_padding(void) {
    __atomic_store_n(&tsr_padding_wanted_, 1, __ATOMIC_RELAXED);
}

/* Returns `size` bytes of all ones. The compiler assumes that they are aligned for the value's
 * type, and that alignment divides the size. The address to free is stored just before them. */
void *tsr_padding_begin_(size_t size) {
    size_t alignment =
        (size_t)max64(min64((int64_t)(size & -size), MOST_ALIGNMENT), sizeof(void *));
    char *block = memory_resize(NULL, size + alignment, 1);
    char *bits = (char *)round_up((uintptr_t)block + 1, alignment);
    ((char **)bits)[-1] = block;
    return memset(bits, 0xff, size);
}

static const struct mask *intern(const unsigned char *bits, size_t size) {
    struct digest key = digest_bytes(DIGEST_EMPTY, bits, size);
    pthread_mutex_lock(&masks.lock);
    struct mask *mask = table_find(&masks.by_bits, key);
    if (!mask && masks.by_bits.count < MOST_MASKS) {
        mask = NEW(struct mask);
        *mask = (struct mask){FIRST_MASK + masks.by_bits.count, size, memory_clone(bits, size)};
        masks_by_number[masks.by_bits.count] = mask;
        table_insert(&masks.by_bits, key, mask);
    }
    pthread_mutex_unlock(&masks.lock);
    return mask;
}

size_t tsr_padding_find_(const void *mask, size_t size) {
    static _Atomic(const struct mask *) recent[64]; /* by size, so that a loop takes no lock */
    const unsigned char *bits = mask;
    if (!size || (bits[0] == 0xff && !memcmp(bits, bits + 1, size - 1))) return TSR_PADDING_NONE_;
    _Atomic(const struct mask *) *slot = &recent[size / 4 % COUNT_OF(recent)];
    const struct mask *known = *slot;
    if (!known || known->size != size || memcmp(known->bits, bits, size) != 0)
        *slot = known = intern(bits, size);
    return known ? known->number : TSR_PADDING_UNKNOWN_;
}

size_t tsr_padding_end_(void *mask, size_t size) {
    size_t number = tsr_padding_find_(mask, size);
    free(((char **)mask)[-1]);
    return number;
}

tsr_value tsr_unpadded(tsr_value value) {
    value.padding_ = (value.padding_ & ~(size_t)PADDING_BITS) | TSR_PADDING_NONE_;
    return value;
}

tsr_value tsr_per_rank(tsr_value value) {
    value.padding_ &= ~(size_t)PADDING_BITS;
    return value;
}

tsr_value value_in_step_args(size_t offset, size_t size) {
    size_t stored = offset < UINT32_MAX ? offset + 1 : UINT32_MAX;
    return (tsr_value){NULL, size, stored << STEP_OFFSET_SHIFT};
}

int64_t value_step_offset(const tsr_value *value) {
    return value->data ? CONSTANT_ARGS : (int64_t)(value->padding_ >> STEP_OFFSET_SHIFT) - 1;
}

/* NULL unless the value has a mask that fits it. */
static const unsigned char *mask_of(const tsr_value *value) {
    size_t at = (value->padding_ & PADDING_BITS) - FIRST_MASK;
    const struct mask *mask = at < MOST_MASKS ? masks_by_number[at] : NULL;
    return mask && mask->size >= value->size ? mask->bits : NULL;
}

bool value_is_comparable(const tsr_value *value) {
    return (value->padding_ & PADDING_BITS) == TSR_PADDING_NONE_ || mask_of(value);
}

static void copy_masked(unsigned char *restrict to, const unsigned char *from,
                        const unsigned char *mask, size_t size) {
    for (size_t at = 0; at < size; at++)
        to[at] = from[at] & mask[at];
}

void value_copy(void *to, const tsr_value *value) {
    const unsigned char *mask = mask_of(value);
    if (mask)
        copy_masked(to, value->data, mask, value->size);
    else
        memcpy(to, value->data, value->size);
}

uint64_t value_hash(const tsr_value *value) {
    if ((value->padding_ & PADDING_BITS) == TSR_PADDING_NONE_)
        return hash_bytes(value->data, value->size);
    const unsigned char *mask = mask_of(value);
    if (!mask || !value->size) return 0;

    unsigned char small[256];
    unsigned char *bytes =
        value->size <= sizeof small ? small : memory_resize(NULL, value->size, 1);
    copy_masked(bytes, value->data, mask, value->size);
    uint64_t hash = hash_bytes(bytes, value->size);
    if (bytes != small) free(bytes);
    return hash;
}

const char *value_type_mismatch(size_t padding, tsr_dtype dtype, bool is_read) {
    size_t kind = padding >> 28 & 15;
    size_t size = padding >> 24 & 15;
    if (!kind || !dtype_is_number(dtype) || (is_read && kind == TSR_UNSIGNED_NUMBERS_)) return NULL;
    /* Complex numbers and pairs of their parts are interchangeable, as they are in C. */
    bool is_floating = kind == TSR_REAL_NUMBERS_ || kind == TSR_COMPLEX_NUMBERS_;
    if (size == tsr_dtype_size(dtype_table[dtype].part) &&
        is_floating == dtype_is_c_floating(dtype))
        return NULL;
    if (kind == TSR_COMPLEX_NUMBERS_)
        return size == sizeof(float) ? "float complex" : "double complex";
    if (kind == TSR_REAL_NUMBERS_) return size == sizeof(float) ? "float" : "double";
    return size == 2 ? "a 16-bit integer" : size == 4 ? "a 32-bit integer" : "a 64-bit integer";
}

/* ---- Lists and descriptors ---- */

bool has_later_keyword(const void *given, size_t given_size, size_t known_size) {
    for (size_t at = known_size; at < given_size; at++)
        if (((const char *)given)[at]) return true;
    return false;
}

const char *list_problem(const tsr_list *list, size_t item_size) {
    if (list->count && (!list->items || list->item_size < item_size))
        return "is NULL, or is a list of something else";
    for (size_t i = 0; list->item_size > item_size && i < list->count; i++) {
        const char *item = (const char *)list->items + i * list->item_size;
        if (has_later_keyword(item, list->item_size, item_size))
            return "is a list of something else, or uses a keyword that Tessera " TESSERA_VERSION
                   " does not have";
    }
    return NULL;
}

void list_item(const tsr_list *list, size_t i, void *item, size_t size) {
    memset(item, 0, size);
    memcpy(item, (const char *)list->items + i * list->item_size,
           list->item_size < size ? list->item_size : size);
}
