/* See extent.h. Each question asks whether some distance is a sum of steps, each of which is taken
 * a bounded number of times. The search tries the longest step first, and for slices of one array
 * that leaves only one or two choices at each level. */
#include "runtime/api/extent.h"

static const int64_t MOST_ADDRESS = INT64_C(1) << 57;

bool extent_make(struct extent *extent, const void *data, int dims, const int64_t *sizes,
                 const int64_t *strides, int64_t element_size) {
    if ((uintptr_t)data > (uintptr_t)MOST_ADDRESS) return false;
    int64_t first = (int64_t)(uintptr_t)data;
    *extent =
        (struct extent){.start = first, .end = first + element_size, .element_size = element_size};
    for (int d = 0; d < dims; d++) {
        int64_t times = sizes[d] - 1;
        if (!times) continue;
        int64_t most = MOST_ADDRESS / element_size / times;
        if (strides[d] > most || strides[d] < -most) return false;
        int64_t bytes = strides[d] * element_size;
        *(bytes < 0 ? &extent->start : &extent->end) += bytes * times;
        extent->steps[extent->count++] = (struct extent_step){llabs(bytes), times};
    }
    return extent->start > 0;
}

/* Steps of distinct lengths, the longest first. */
struct sum {
    int count;
    struct extent_step steps[2 * TSR_MAX_DIMS + 1];
};

static void sum_add(struct sum *sum, struct extent_step step) {
    if (!step.bytes || !step.times) return;
    int at = 0;
    while (at < sum->count && sum->steps[at].bytes > step.bytes)
        at++;
    if (at < sum->count && sum->steps[at].bytes == step.bytes) {
        sum->steps[at].times += step.times;
        return;
    }
    memmove(sum->steps + at + 1, sum->steps + at, (size_t)(sum->count++ - at) * sizeof step);
    sum->steps[at] = step;
}

static int64_t greatest_divisor(int64_t a, int64_t b) {
    for (int64_t rest; b; a = b, b = rest)
        rest = a % b;
    return a;
}

static bool sum_reaches(const struct sum *sum, int first, int64_t distance) {
    int64_t rest = 0;
    for (int s = first; s < sum->count; s++)
        rest += sum->steps[s].bytes * sum->steps[s].times;
    if (distance <= 0 || distance > rest) return distance == 0;

    /* The longer steps add a multiple of their common divisor, so the others must add the rest. */
    int64_t after_first = rest - sum->steps[first].bytes * sum->steps[first].times;
    int64_t divisor = 0;
    for (int s = first; s < sum->count; s++) {
        divisor = greatest_divisor(sum->steps[s].bytes, divisor);
        rest -= sum->steps[s].bytes * sum->steps[s].times;
        if (distance % divisor > rest) return false;
    }
    struct extent_step step = sum->steps[first];
    for (int64_t times = min64(step.times, distance / step.bytes);
         times >= 0 && distance - times * step.bytes <= after_first; times--)
        if (sum_reaches(sum, first + 1, distance - times * step.bytes)) return true;
    return false;
}

/* A byte is some steps up from the start of one buffer, and some steps down from the end of the
 * other. */
bool extents_overlap(const struct extent *a, const struct extent *b) {
    struct sum sum = {0};
    for (int s = 0; s < a->count; s++)
        sum_add(&sum, a->steps[s]);
    for (int s = 0; s < b->count; s++)
        sum_add(&sum, b->steps[s]);
    sum_add(&sum, (struct extent_step){1, a->element_size + b->element_size - 2});
    return sum_reaches(&sum, 0, b->end - 1 - a->start);
}

/* Two elements first differ along some dimension, by at least one step. Along each later one they
 * differ by up to `times` steps either way. */
bool extent_overlaps_itself(const struct extent *extent) {
    for (int first = 0; first < extent->count; first++) {
        struct extent_step step = extent->steps[first];
        struct sum sum = {0};
        int64_t distance = -step.bytes;
        sum_add(&sum, (struct extent_step){step.bytes, step.times - 1});
        for (int s = first + 1; s < extent->count; s++) {
            sum_add(&sum, (struct extent_step){extent->steps[s].bytes, 2 * extent->steps[s].times});
            distance += extent->steps[s].bytes * extent->steps[s].times;
        }
        if (sum_reaches(&sum, 0, distance)) return true;
    }
    return false;
}
