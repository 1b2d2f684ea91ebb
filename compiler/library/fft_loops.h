/* The loops of fft_lanes.c, which includes this file once for each REAL and LANES. */
#define NAMED(name) JOIN(JOIN(name##_, REAL), LANES)
#define INLINE TARGET static inline __attribute__((always_inline))

typedef REAL NAMED(vector)
    __attribute__((vector_size(LANES * sizeof(REAL)), aligned(sizeof(REAL)), may_alias));
typedef __typeof__(_Generic((REAL)0, float
                            : (int32_t)0, double
                            : (int64_t)0)) NAMED(indices)
    __attribute__((vector_size(LANES * sizeof(REAL))));
#define vector NAMED(vector)

typedef struct {
    vector re, im;
} NAMED(number);
#define number NAMED(number)

/* ---- Arithmetic ---- */

#define PLUS(x, y) ((number){(x).re + (y).re, (x).im + (y).im})
#define MINUS(x, y) ((number){(x).re - (y).re, (x).im - (y).im})
#define PLUS_I(x, y) ((number){(x).re - (y).im, (x).im + (y).re}) /* x + iy */
#define MINUS_I(x, y) ((number){(x).re + (y).im, (x).im - (y).re})
#define SCALED(x, factor) ((number){(x).re * (factor), (x).im * (factor)})
#define CONJUGATE(x) ((number){(x).re, -(x).im})

INLINE number NAMED(times)(number x, const void *table, size_t at) {
    const REAL *y = (const REAL *)table + 2 * at;
    return (number){x.re * y[0] - x.im * y[1], x.re * y[1] + x.im * y[0]};
}

/* Transforms x[0], x[step], x[2 * step] and x[3 * step]. */
INLINE void NAMED(butterfly_of_4)(number *x, int step) {
    number a = PLUS(x[0], x[2 * step]), b = MINUS(x[0], x[2 * step]);
    number c = PLUS(x[step], x[3 * step]), d = MINUS(x[step], x[3 * step]);
    x[0] = PLUS(a, c), x[2 * step] = MINUS(a, c);
    x[step] = MINUS_I(b, d), x[3 * step] = PLUS_I(b, d);
}

INLINE void NAMED(butterfly_of_8)(number *x) {
    NAMED(butterfly_of_4)(x, 2);
    NAMED(butterfly_of_4)(x + 1, 2);
    number a = x[0], b = x[2], c = x[4], d = x[6], e = x[1], g = x[5];
    number f = SCALED(MINUS_I(x[3], x[3]), (REAL)M_SQRT1_2);
    number h = SCALED(MINUS_I(x[7], x[7]), (REAL)M_SQRT1_2);
    x[0] = PLUS(a, e), x[4] = MINUS(a, e);
    x[1] = PLUS(b, f), x[5] = MINUS(b, f);
    x[2] = MINUS_I(c, g), x[6] = PLUS_I(c, g);
    x[3] = MINUS_I(d, h), x[7] = PLUS_I(d, h);
}

/* Opposite frequencies share their products. The roots of the radix are `step` apart. */
INLINE void NAMED(odd_butterfly)(number *x, size_t radix, const REAL *roots, size_t step) {
    number sums[MOST_RADIX / 2 + 1], differences[MOST_RADIX / 2 + 1], first = x[0];
    _Pragma("GCC unroll 2") for (size_t j = 1; j <= radix / 2; j++) {
        sums[j] = PLUS(x[j], x[radix - j]), differences[j] = MINUS(x[j], x[radix - j]);
        x[0] = PLUS(x[0], sums[j]);
    }
    _Pragma("GCC unroll 2") for (size_t k = 1; k <= radix / 2; k++) {
        const REAL *root = roots + 2 * k * step;
        number even = PLUS(first, SCALED(sums[1], root[0])), odd = SCALED(differences[1], root[1]);
        for (size_t j = 2, turn = k; j <= radix / 2; j++) {
            turn += turn + k < radix ? k : k - radix;
            root = roots + 2 * turn * step;
            even = PLUS(even, SCALED(sums[j], root[0]));
            odd = PLUS(odd, SCALED(differences[j], root[1]));
        }
        x[k] = PLUS_I(even, odd), x[radix - k] = MINUS_I(even, odd);
    }
}

/* Turns each of `count` transforms of `size` into `radix` shorter ones. */
INLINE void NAMED(pass)(const struct plan *plan, number *data, size_t size, size_t count,
                        size_t radix) {
    const REAL *roots = plan->roots;
    size_t part = size / radix, step = plan->size / size;
    for (; count--; data += size)
        for (size_t i = 0; i < part; i++) {
            number x[MOST_RADIX];
            _Pragma("GCC unroll 8") for (size_t j = 0; j < radix; j++) x[j] = data[i + j * part];
            if (radix == 8) {
                NAMED(butterfly_of_8)(x);
            } else if (radix == 4) {
                NAMED(butterfly_of_4)(x, 1);
            } else if (radix == 2) {
                number sum = PLUS(x[0], x[1]);
                x[1] = MINUS(x[0], x[1]), x[0] = sum;
            } else {
                NAMED(odd_butterfly)(x, radix, roots, part * step);
            }
            _Pragma("GCC unroll 8") for (size_t j = 0; j < radix; j++) data[i + j * part] =
                i && j ? NAMED(times)(x[j], roots, i * j * step) : x[j];
        }
}

TARGET static void NAMED(passes)(const struct plan *plan, number *data, size_t size) {
    enum { CACHED_BYTES = 16 << 10 };
    for (size_t count = 1; size > 1;) {
        size_t radix = radix_of(size);
        if (radix == 8)
            NAMED(pass)(plan, data, size, count, 8);
        else if (radix == 4)
            NAMED(pass)(plan, data, size, count, 4);
        else if (radix == 2)
            NAMED(pass)(plan, data, size, count, 2);
        else if (radix == 3)
            NAMED(pass)(plan, data, size, count, 3);
        else if (radix == 5)
            NAMED(pass)(plan, data, size, count, 5);
        else
            NAMED(pass)(plan, data, size, count, radix | 1);
        bool is_cached = size * sizeof *data <= CACHED_BYTES;
        size /= radix, count *= radix;
        if (is_cached) continue;
        for (size_t k = 0; k < radix; k++)
            NAMED(passes)(plan, data + k * size, size);
        return;
    }
}

/* Leaves the frequencies of x at the plan's `places`. The convolution's inverse transform is a
 * forward one that is read backwards. */
TARGET static void NAMED(transform)(const struct plan *plan, number *x, number *spare) {
    size_t length = plan->length, size = plan->size;
    for (size_t i = 0; size > length && i < size; i++)
        x[i] = i < length ? NAMED(times)(x[i], plan->chirp, i) : (number){{0}, {0}};
    NAMED(passes)(plan, x, size);
    if (size == length) return;
    for (size_t k = 0; k < size; k++)
        spare[k] = NAMED(times)(x[plan->reversed[k]], plan->filter, k);
    NAMED(passes)(plan, spare, size);
    for (size_t i = 0; i < length; i++)
        x[i] = NAMED(times)(spare[plan->reversed[i ? size - i : 0]], plan->chirp, i);
}

TARGET static void NAMED(make_filter)(const struct plan *plan, void *buffers) {
    number *x = memset(buffers, 0, plan->size * sizeof *x);
    const REAL *chirp = plan->chirp;
    REAL *filter = plan->filter;
    for (size_t i = 0; i < plan->length; i++)
        x[i] = x[i ? plan->size - i : 0] = (number){{chirp[2 * i]}, {-chirp[2 * i + 1]}};
    NAMED(passes)(plan, x, plan->size);
    for (size_t k = 0; k < plan->size; k++) {
        filter[2 * k] = x[plan->reversed[k]].re[0] / (REAL)plan->size;
        filter[2 * k + 1] = x[plan->reversed[k]].im[0] / (REAL)plan->size;
    }
}

/* Turns the transform of the even and odd reals, taken as complex numbers, into the spectrum of the
 * reals; or the other way. */
INLINE void NAMED(convert_halves)(const struct plan *plan, number *to, const number *from,
                                  bool is_inverse) {
    const size_t *places = plan->places[0];
    for (size_t k = 0, opposite = plan->length; k <= opposite; k++, opposite--) {
        number x = from[is_inverse ? k : places[k]];
        number y = CONJUGATE(from[is_inverse ? opposite : places[k ? opposite : 0]]);
        if (is_inverse && !k) x.im = y.im = (vector){0};
        number even = PLUS(x, y), odd = MINUS(x, y);
        if (is_inverse) {
            odd = CONJUGATE(NAMED(times)(CONJUGATE(odd), plan->halves, k));
            to[opposite] = CONJUGATE(MINUS_I(even, odd));
            to[k] = PLUS_I(even, odd);
        } else {
            odd = NAMED(times)(odd, plan->halves, k);
            to[opposite] = SCALED(CONJUGATE(PLUS_I(even, odd)), (REAL)0.5);
            to[k] = SCALED(MINUS_I(even, odd), (REAL)0.5);
        }
    }
}

/* ---- Between memory and lanes ---- */

INLINE void NAMED(transpose)(vector *x) {
    vector y[LANES];
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        UNROLLED for (int r = 0; r < LANES / 2; r++) {
            y[2 * r] = SHUFFLE(x[r], x[r + LANES / 2], INTERLEAVED, 0);
            y[2 * r + 1] = SHUFFLE(x[r], x[r + LANES / 2], INTERLEAVED, 1);
        }
        UNROLLED for (int r = 0; r < LANES; r++) x[r] = y[r];
    }
}

/* Moves `lanes` rows of `count` reals. A store takes each pair from its place, if `places`
 * is given. Any other lanes repeat the last row, and the last square may overlap the one before. */
INLINE void NAMED(move_rows)(vector *buffer, REAL *memory, size_t count, size_t lanes, size_t pitch,
                             const size_t *places, bool stores) {
#define PLACE(i) (places ? 2 * places[(i) / 2] + (i) % 2 : (i))
    REAL *rows[LANES];
    for (size_t r = 0; r < LANES; r++)
        rows[r] = memory + (r < lanes ? r : lanes - 1) * pitch;
    for (size_t i = 0; count < LANES && i < count; i++)
        for (size_t r = 0; r < LANES; r++)
            if (stores)
                rows[r][i] = buffer[PLACE(i)][r];
            else
                buffer[i][r] = rows[r][i];
    for (size_t next = 0; count >= LANES && next < count; next += LANES) {
        size_t i = next + LANES < count ? next : count - LANES;
        vector x[LANES];
        UNROLLED for (size_t r = 0; r < LANES; r++) {
            __builtin_prefetch(rows[r] + i + 4 * CACHE_LINE / sizeof(REAL));
            x[r] = !stores  ? *(vector *)(rows[r] + i)
                   : places ? buffer[2 * places[i / 2 + r / 2] + r % 2]
                            : buffer[i + r];
        }
        NAMED(transpose)(x);
        UNROLLED for (size_t r = 0; r < LANES; r++) *
            (stores ? (vector *)(rows[r] + i) : &buffer[i + r]) = x[r];
    }
#undef PLACE
}

/* The same for `lanes` neighbouring columns of `count` complex numbers. */
INLINE void NAMED(move_columns)(number *buffer, REAL *memory, size_t count, size_t lanes,
                                size_t pitch, const size_t *places, bool stores) {
    enum { ROWS_AHEAD = 16 };
    for (size_t i = 0; i < count; i++, memory += 2 * pitch) {
        vector part[2] = {{0}}, *pair = lanes == LANES ? (vector *)memory : part;
        for (size_t r = 0; r <= 2 * LANES; r += LANES)
            __builtin_prefetch(memory + 2 * ROWS_AHEAD * pitch + r - !!r);
        if (stores) {
            number x = buffer[places[i]];
            pair[0] = SHUFFLE(x.re, x.im, INTERLEAVED, 0);
            pair[1] = SHUFFLE(x.re, x.im, INTERLEAVED, 1);
        }
        if (lanes < LANES)
            memcpy(stores ? (void *)memory : part, stores ? (void *)part : memory,
                   2 * lanes * sizeof(REAL));
        if (!stores)
            buffer[i] = (number){SHUFFLE(pair[0], pair[1], ALTERNATE, 0),
                                 SHUFFLE(pair[0], pair[1], ALTERNATE, 1)};
    }
}

/* These take the transforms from number `first` on. Each has `count` reals, in elements of `parts`.
 */
TARGET __attribute__((noinline)) static void NAMED(load)(void *buffer, struct fft_array x,
                                                         size_t parts, size_t first, size_t lanes,
                                                         size_t count) {
    REAL *memory = (REAL *)x.data + first * x.across * parts;
    if (x.along == 1)
        NAMED(move_rows)(buffer, memory, count, lanes, x.across * parts, NULL, false);
    else
        NAMED(move_columns)(buffer, memory, count / 2, lanes, x.along, NULL, false);
}

TARGET __attribute__((noinline)) static void NAMED(store)(void *buffer, struct fft_array x,
                                                          size_t parts, size_t first, size_t lanes,
                                                          size_t count, const size_t *places) {
    REAL *memory = (REAL *)x.data + first * x.across * parts;
    if (x.along == 1)
        NAMED(move_rows)(buffer, memory, count, lanes, x.across * parts, places, true);
    else
        NAMED(move_columns)(buffer, memory, count / 2, lanes, x.along, places, true);
}

/* ---- A batch ---- */

/* The reals of an odd length are widened to complex numbers. */
TARGET static void NAMED(run)(const struct plan *plan, const struct fft_batch *batch,
                              void *buffers) {
    number *x = buffers, *y = x + plan->size + 1;
    vector *reals = (vector *)y;
    size_t n = batch->length;
    bool is_from_reals = batch->is_real && !batch->is_inverse;
    bool is_to_reals = batch->is_real && batch->is_inverse, is_odd = n % 2;
    size_t spectrum = 2 * (batch->is_real ? n / 2 + 1 : n);
    size_t given = is_from_reals ? n : spectrum, made = is_to_reals ? n : spectrum;
    const size_t *places = plan->places[batch->is_inverse];
    for (size_t first = 0; first < batch->count; first += LANES) {
        size_t lanes = batch->count - first < LANES ? batch->count - first : LANES;
        NAMED(load)
        (is_from_reals && is_odd ? y : x, batch->from, 2 - is_from_reals, first, lanes, given);
        for (size_t i = 0; is_from_reals && is_odd && i < n; i++)
            x[i] = (number){reals[i], {0}};
        for (size_t k = 1; is_to_reals && is_odd && k <= n / 2; k++)
            x[n - k] = CONJUGATE(x[k]);
        if (is_to_reals && is_odd) x[0].im = (vector){0};
        if (is_to_reals && !is_odd) NAMED(convert_halves)(plan, x, x, true);

        NAMED(transform)(plan, x, y);

        if (is_from_reals && !is_odd) NAMED(convert_halves)(plan, y, x, false);
        for (size_t i = 0; is_to_reals && is_odd && i < n; i++)
            reals[i] = x[places[i]].re;
        bool is_in_order = is_odd ? is_to_reals : is_from_reals;
        NAMED(store)
        (is_in_order ? y : x, batch->to, 2 - is_to_reals, first, lanes, made,
         is_in_order ? NULL : places);
    }
}

static const struct loops NAMED(loops) = {LANES, NAMED(run), NAMED(make_filter)};

#undef vector
#undef number
#undef REAL
#undef LANES
