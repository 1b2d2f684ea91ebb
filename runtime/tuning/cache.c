/* The fastest choice for each shape of a task's calls. A rank keeps them in a table that only
 * grows, so that workers read it with no lock, and all ranks and runs share them through
 * the disk. */
#include "runtime/tuning/tuning.h"

#include "base/files.h"

#include <link.h>
#include <stdio.h>

enum { BUCKETS = 256, MOST_SHAPES = 1024, ALIGNMENT_THAT_MATTERS = 16 };

/* As it lies on disk. */
struct cached_choice {
    int32_t variant, combination;
};

struct winner {
    struct digest shape;
    struct cached_choice
        cached_choice; /* written before `is_known` is set (release); its variant may be -1 */
    atomic_bool is_known;
    struct winner *next;
};

struct tuning_cache {
    _Atomic(struct winner *) buckets[BUCKETS];
    atomic_int count;
};

struct tuning_cache *tuning_cache_create(void) {
    return NEW(struct tuning_cache);
}

void tuning_cache_free(struct tuning_cache *tuning_cache) {
    for (int b = 0; tuning_cache && b < BUCKETS; b++)
        for (struct winner *winner = tuning_cache->buckets[b], *next; winner; winner = next) {
            next = winner->next;
            free(winner);
        }
    free(tuning_cache);
}

static struct digest shape_of(tsr_call *call) {
    const struct task_node *node = call_node(call);
    const tsr_task *task = node->variant->task;
    struct digest key = digest_add(DIGEST_EMPTY, (uint64_t)(node->variant - task->variants));
    if (task->tuning_key) key = digest_add(key, task->tuning_key(call));
    for (int o = 0; o < node->operand_count; o++) {
        tsr_view view = call_operand_view(call, o);
        uint64_t is_aligned = (uintptr_t)view.data % ALIGNMENT_THAT_MATTERS == 0;
        uint64_t role = (uint64_t)node->operands[o].privilege << 2 |
                        (uint64_t)node->operands[o].overwrites << 1 | is_aligned;
        key = digest_add(key, role << 48 | (uint64_t)view.element_size << 24 | view.dtype << 16 |
                                  view.order << 8 | (unsigned)view.dims);
        for (int d = 0; d < view.dims; d++)
            key = digest_add(digest_add(key, (uint64_t)(view.hi[d] - view.lo[d])),
                             (uint64_t)view.stride[d]);
    }
    return key;
}

static struct winner *find_from(struct winner *winner, struct digest shape) {
    while (winner && !digest_equal(winner->shape, shape))
        winner = winner->next;
    return winner;
}

/* Calls of one shape may still differ in what serves them. */
static bool adopt(tsr_call *call, struct cached_choice cached_choice, struct choice *choice) {
    const tsr_task *task = call_node(call)->variant->task;
    if (cached_choice.variant < 0 || cached_choice.variant >= task->variant_count) return false;
    struct choice won = {&task->variants[cached_choice.variant], cached_choice.combination, NULL};
    if (won.combination < 0 || won.combination >= won.variant->combinations ||
        !choice_serves(call, &won))
        return false;
    *choice = won;
    return true;
}

bool tuning_cache_find(tsr_call *call, struct choice *choice) {
    struct tuning_cache *tuning_cache = call_node(call)->variant->task->tuning_cache;
    struct digest shape = shape_of(call);
    struct winner *winner =
        find_from(atomic_load(&tuning_cache->buckets[shape.a % BUCKETS]), shape);
    if (winner && atomic_load(&winner->is_known)) adopt(call, winner->cached_choice, choice);
    return winner || atomic_load(&tuning_cache->count) >= MOST_SHAPES;
}

/* Adds an entry for this thread to tune. Returns NULL if another thread added it first; the
 * caller's calls then run untuned until that thread has finished. */
static struct winner *add_entry(struct tuning_cache *tuning_cache, struct digest shape) {
    _Atomic(struct winner *) *bucket = &tuning_cache->buckets[shape.a % BUCKETS];
    struct winner *winner = NEW(struct winner);
    winner->shape = shape;
    for (struct winner *head = atomic_load(bucket); !find_from(head, shape);) {
        winner->next = head;
        if (!atomic_compare_exchange_strong(bucket, &head, winner)) continue;
        atomic_fetch_add(&tuning_cache->count, 1);
        return winner;
    }
    free(winner);
    return NULL;
}

struct search {
    uintptr_t function;
    const char *digested; /* the last segment that is in the key */
    struct digest key;
};

static int add_segment(struct dl_phdr_info *file, size_t size, void *context) {
    (void)size;
    struct search *search = context;
    for (const ElfW(Phdr) *segment = file->dlpi_phdr; segment < file->dlpi_phdr + file->dlpi_phnum;
         segment++) {
        const char *start = (const char *)(file->dlpi_addr + segment->p_vaddr);
        uintptr_t offset = search->function - (uintptr_t)start;
        if (segment->p_type != PT_LOAD || offset >= segment->p_filesz) continue;
        if (start != search->digested && segment->p_flags & PF_R)
            search->key = disk_digest_bytes(search->key, start, segment->p_filesz);
        search->digested = start;
        search->key = digest_add(search->key, offset);
        return 1;
    }
    return 0;
}

/* A function's source is not available, so the key has the machine code of the segment that
 * contains the function. */
static struct digest add_variants(struct digest key, const tsr_task *task) {
    key = digest_add(key, task->is_checked); /* TSR_AT is slower then */
    struct search search = {
        .key = digest_add(disk_digest_string(key, task->name), task->tunes_variants)};
    for (const struct variant *variant = task->variants;
         variant < task->variants + task->variant_count; variant++) {
        search.key =
            digest_join(disk_digest_string(search.key, variant->info.name), variant->code_key);
        search.key = digest_add(search.key, variant->info.usable);
        search.function = (uintptr_t)variant->body;
        dl_iterate_phdr(add_segment, &search);
    }
    return search.key;
}

struct digest processor_digest(struct digest key, const struct device *device) {
    if (device) {
        const struct device_info *gpu = &device->info;
        key = digest_add(disk_digest_string(key, gpu->name), (uint64_t)gpu->driver_version);
        return disk_digest_bytes(key, &gpu->limits, sizeof gpu->limits);
    }
    hold_standard_descriptors();
    FILE *file = fopen("/proc/cpuinfo", "re");
    char line[256];
    while (file && fgets(line, sizeof line, file) && *line != '\n')
        if (!strncmp(line, "model", 5) || !strncmp(line, "CPU ", 4))
            key = disk_digest_string(key, line);
    if (file) fclose(file);
    return key;
}

/* A mapper's own choice of variant stands, and only its parameters are tuned. */
static void list_candidates(tsr_call *call, choice_list *candidates) {
    const struct variant *bound = call_node(call)->variant;
    const tsr_task *task = bound->task;
    bool any_variant = task->tunes_variants && bound == &task->variants[task->default_variant];
    for (struct choice choice = {0}; choice_next(call, &choice);) {
        if (!any_variant && candidates->count && choice.variant != candidates->at[0].variant) break;
        VEC_PUSH(candidates, choice);
    }
}

static struct cached_choice cached_choice_of(const struct choice *choice) {
    if (!choice->variant) return (struct cached_choice){-1, 0};
    return (struct cached_choice){(int32_t)(choice->variant - choice->variant->task->variants),
                                  choice->combination};
}

/* A rank that holds a lock in the disk cache must need nothing from other ranks, which may be
 * waiting for that lock. So the GPU's earlier work, with its NCCL calls, is finished first. */
static tsr_status read_or_tune(tsr_call *call, struct digest shape, const choice_list *candidates,
                               struct choice *choice) {
    struct digest key = add_variants(processor_digest(shape, queue_is_host(call_mover(call)->queue)
                                                                 ? NULL
                                                                 : runtime_of_call(call)->gpu),
                                     call_node(call)->variant->task);
    if (!queue_is_host(call_mover(call)->queue)) graph_drain_gpu(runtime_of_call(call)->graph);
    struct blob kept;
    struct disk_lock lock;
    if (disk_read_or_lock(key, &kept, &lock)) {
        if (kept.size == sizeof(struct cached_choice))
            adopt(call, *(struct cached_choice *)kept.data, choice);
        free(kept.data);
        return TSR_OK;
    }
    tsr_status status = autotuner_run(call, candidates, choice);
    struct cached_choice cached_choice = cached_choice_of(choice);
    if (choice->variant) disk_write(key, &cached_choice, sizeof cached_choice);
    disk_unlock(&lock);
    return status;
}

tsr_status tuning_cache_decide(tsr_call *call, struct choice *choice) {
    struct winner *winner = add_entry(call_node(call)->variant->task->tuning_cache, shape_of(call));
    if (!winner) return TSR_OK;
    choice_list candidates = {0};
    list_candidates(call, &candidates);
    tsr_status status =
        candidates.count > 1 ? read_or_tune(call, winner->shape, &candidates, choice) : TSR_OK;
    VEC_FREE(&candidates);
    winner->cached_choice = cached_choice_of(choice);
    atomic_store(&winner->is_known, true);
    return status;
}
