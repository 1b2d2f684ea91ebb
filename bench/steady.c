/* Launches for a long time with no wait, and follows the resident memory and the calls of glibc's
 * allocator, by any thread or library. The tasks count their calls, and the counts are checked. */
#include "options.h"
#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>
#include <unistd.h>

static const char usage[] = "usage: steady index|single|reduce [--launches N]\n"
                            "  index   a stencil\n"
                            "  single  single tasks on three random pieces of 64\n"
                            "  reduce  a sum of all points, and then a launch that reads it\n";

enum { POINTS = 4, PIECES = 64, MARKS = 50 };

/* ---- The allocator ---- */

static atomic_llong allocations;

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t nmemb, size_t size);
void *__libc_realloc(void *ptr, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

static void *counted(void *memory) {
    atomic_fetch_add_explicit(&allocations, 1, memory_order_relaxed);
    return memory;
}

void *malloc(size_t size) {
    return counted(__libc_malloc(size));
}

void *calloc(size_t nmemb, size_t size) {
    return counted(__libc_calloc(nmemb, size));
}

void *realloc(void *ptr, size_t size) {
    return counted(__libc_realloc(ptr, size));
}

void *memalign(size_t alignment, size_t size) {
    return counted(__libc_memalign(alignment, size));
}

void *aligned_alloc(size_t alignment, size_t size) {
    return memalign(alignment, size);
}

int posix_memalign(void **memptr, size_t alignment, size_t size) {
    *memptr = memalign(alignment, size);
    return *memptr ? 0 : ENOMEM;
}

/* It allocates nothing. */
static long resident_kib(void) {
    char text[128] = "";
    int file = open("/proc/self/statm", O_RDONLY);
    const char *second = read(file, text, sizeof text - 1) > 0 ? strchr(text, ' ') : NULL;
    close(file);
    if (!second) abort();
    return strtol(second, NULL, 10) * (sysconf(_SC_PAGESIZE) / 1024);
}

/* ---- The launches ---- */

struct program {
    tsr_runtime *rt;
    tsr_task *count;
    tsr_region *arrays[2], *sum, *piece[PIECES];
    tsr_partition *own[2], *near[2];
    uint64_t random;
};

static tsr_status count_call(tsr_call *call) {
    ++*(int64_t *)tsr_call_view(call, 0).data;
    return TSR_OK;
}

static void launch_index(struct program *p, int64_t number) {
    tsr_index_launch(
        p->rt, .task = p->count, .args = TSR_VALUE(number),
        .access = TSR_ACCESS(TSR_READ_WRITE(p->own[number % 2]), TSR_READ(p->near[!(number % 2)])));
}

static void launch_single(struct program *p, int64_t number) {
    uint64_t out, a, b;
    do {
        p->random = p->random * 6364136223846793005U + 1442695040888963407U;
        out = (p->random >> 32) % PIECES;
        a = (p->random >> 42) % PIECES;
        b = (p->random >> 52) % PIECES;
    } while (out == a || out == b || a == b);
    tsr_launch(p->rt, .task = p->count, .args = TSR_VALUE(number),
               .access = TSR_ACCESS(TSR_READ_WRITE(p->piece[out]), TSR_READ(p->piece[a]),
                                    TSR_READ(p->piece[b])));
}

static void launch_reduce(struct program *p, int64_t number) {
    tsr_index_launch(p->rt, .task = p->count, .args = TSR_VALUE(number),
                     .access = number % 2
                                   ? TSR_ACCESS(TSR_READ_WRITE(p->own[0]), TSR_READ(p->sum))
                                   : TSR_ACCESS(TSR_REDUCE(p->sum, TSR_SUM), TSR_READ(p->own[0])));
}

static const struct kind {
    const char *name;
    void (*launch)(struct program *program, int64_t number);
    int points;
} kinds[] = {{"index", launch_index, POINTS},
             {"single", launch_single, 1},
             {"reduce", launch_reduce, POINTS},
             {0}};

static struct program program_create(tsr_runtime *rt) {
    struct program p = {rt, .count = tsr_task_create(rt, .name = "count", .cpu = count_call)};
    p.sum = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(1));
    for (int k = 0; k < 2; k++) {
        p.arrays[k] = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(PIECES));
        p.own[k] = tsr_partition_create(p.arrays[k], .blocks = TSR_SHAPE(POINTS));
        p.near[k] =
            tsr_partition_create(p.arrays[k], .blocks = TSR_SHAPE(POINTS), .halo = TSR_SHAPE(1));
    }
    tsr_partition *pieces = tsr_partition_create(p.arrays[0], .blocks = TSR_SHAPE(PIECES));
    for (int i = 0; i < PIECES; i++)
        p.piece[i] = tsr_piece(pieces, TSR_POINT(i));
    return p;
}

static int64_t calls_counted(const struct program *p) {
    int64_t calls = 0;
    tsr_region_read(p->sum, &calls, sizeof calls);
    for (int k = 0; k < 2; k++) {
        int64_t counts[PIECES] = {0};
        tsr_region_read(p->arrays[k], counts, sizeof counts);
        for (int i = 0; i < PIECES; i++)
            calls += counts[i];
    }
    return calls;
}

static bool run(tsr_runtime *rt, const struct kind *kind, int64_t launches) {
    struct mark {
        int64_t launches, allocations;
        long kib;
        double seconds;
    } marks[MARKS];
    struct program program = program_create(rt);
    double start = seconds_now();
    int64_t number = 0;
    for (int m = 0; m < MARKS; m++) {
        for (; number < launches * (m + 1) / MARKS; number++)
            kind->launch(&program, number);
        marks[m] = (struct mark){number, allocations, resident_kib(), seconds_now() - start};
    }

    if (calls_counted(&program) != launches * kind->points) {
        fputs("steady: the tasks' counts are wrong\n", stderr);
        return false;
    }
    for (const struct mark *mark = marks; mark < marks + MARKS; mark++)
        printf("rank %d: %" PRId64 " launches, %.3f s, %ld KiB, %" PRId64 " allocations\n",
               tsr_rank(rt), mark->launches, mark->seconds, mark->kib, mark->allocations);
    return true;
}

int main(int argc, char **argv) {
    const struct kind *kind = kinds;
    while (kind->name && (argc < 2 || strcmp(argv[1], kind->name)))
        kind++;
    int named = kind->name != NULL;
    if (named) argv[1] = argv[0];
    int64_t launches = 10000000;
    const struct number_option options[] = {{"--launches", &launches, MARKS, 1LL << 40}, {0}};
    int status = options_parse(argc - named, argv + named, options, usage, true);
    if (status >= 0) return status;
    if (!named) {
        fputs(usage, stderr);
        return 2;
    }

    tsr_runtime *rt = tsr_init();
    bool right = rt && run(rt, kind, launches);
    return tsr_finalize(rt) || !right;
}
