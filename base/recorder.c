/* The whole file is mapped at once, so a record never moves. Disk blocks are reserved before they
 * are written, since a full disk would otherwise cause a SIGBUS. */
#include "base/recorder.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/nvtx.h"
#include "base/table.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BLOCK = 256 /* records */, GROWTH = 1 << 20, RESIDENT = 4 * GROWTH };

struct recorder {
    uint64_t serial; /* unique, and never 0 */
    atomic_bool is_on;
    struct nvtx *nvtx; /* or NULL */

    pthread_mutex_t lock;
    int fd;
    struct part_head *head;
    size_t size, reserved, used;

    /* Only the launching thread uses these. */
    const tsr_site *site;
    struct table labels;
    VEC(struct label *) labels_in_order;
    const struct label *file;
    const char *file_text;
    struct record *edges;
    int edge_count;
};

_Thread_local uint16_t recorder_track;

static _Thread_local struct {
    uint64_t serial;
    struct record *next, *end;
} block;

struct recorder *recorder_open(const tsr_site *site) {
    static atomic_uint_fast64_t serials;
    struct recorder *recorder = NEW(struct recorder);
    recorder->serial = atomic_fetch_add(&serials, 1) + 1;
    recorder->site = site;
    recorder->fd = -1;
    recorder->nvtx = nvtx_open();
    pthread_mutex_init(&recorder->lock, NULL);
    return recorder;
}

void recorder_close(struct recorder *recorder) {
    if (!recorder) return;
    if (recorder->head) munmap(recorder->head, recorder->size);
    if (recorder->fd >= 0) close(recorder->fd);
    table_clear(&recorder->labels, table_free_value, NULL);
    VEC_FREE(&recorder->labels_in_order);
    pthread_mutex_destroy(&recorder->lock);
    free(recorder->nvtx);
    free(recorder);
}

static void write_label_text(const struct label *label) {
    for (size_t at = 0, length = strlen(label->text); at <= length; at += TEXT_A_RECORD) {
        struct record record = {.kind = RECORD_TEXT, .label = label->id};
        memcpy(record.text, label->text + at, strnlen(label->text + at, TEXT_A_RECORD));
        recorder_add(label->recorder, &record);
    }
}

tsr_status recorder_start(struct recorder *recorder, const char *path, const struct part_head *head,
                          size_t size, struct error *error) {
    recorder->size = PART_HEAD_SIZE + size;
    unlink(path); /* an earlier job may still have it mapped */
    recorder->fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    int code = recorder->fd < 0 ? errno : posix_fallocate(recorder->fd, 0, PART_HEAD_SIZE);
    void *map =
        code ? NULL
             : mmap(NULL, recorder->size, PROT_READ | PROT_WRITE, MAP_SHARED, recorder->fd, 0);
    if (code || map == MAP_FAILED)
        return error_set(error, TSR_ERROR_FILE, "cannot keep a profile's records in \"%s\": %s",
                         path, strerror(code ? code : errno));
    madvise(map, recorder->size, MADV_DONTDUMP);
    recorder->head = map;
    *recorder->head = *head;
    recorder->reserved = recorder->used = PART_HEAD_SIZE;
    atomic_store(&recorder->is_on, true);
    VEC_EACH(label, &recorder->labels_in_order)
        write_label_text(*label);
    return TSR_OK;
}

size_t recorder_stop(struct recorder *recorder, struct part_head **head) {
    pthread_mutex_lock(&recorder->lock);
    if (atomic_exchange(&recorder->is_on, false)) {
        recorder->head->end = PART_WHOLE;
        recorder->head->until = clock_ns();
    }
    pthread_mutex_unlock(&recorder->lock);
    *head = recorder->head;
    return recorder->used;
}

/* Old pages are dropped from memory. One is read back if a record in it gets its end time later. */
static bool reserve_more(struct recorder *recorder) {
    size_t end =
        (size_t)min64((int64_t)(recorder->reserved / GROWTH + 1) * GROWTH, (int64_t)recorder->size);
    if (end == recorder->reserved ||
        posix_fallocate(recorder->fd, (off_t)recorder->reserved, (off_t)(end - recorder->reserved)))
        return false;
    recorder->reserved = end;
    if (end % RESIDENT == 0) madvise(recorder->head, end - 2 * (size_t)GROWTH, MADV_DONTNEED);
    return true;
}

static bool take_block(struct recorder *recorder) {
    pthread_mutex_lock(&recorder->lock);
    size_t end = recorder->used + BLOCK * sizeof(struct record);
    bool is_on = atomic_load(&recorder->is_on);
    if (is_on && end > recorder->reserved &&
        (!reserve_more(recorder) || end > recorder->reserved)) {
        atomic_store(&recorder->is_on, is_on = false);
        recorder->head->end = PART_FULL;
        recorder->head->until = clock_ns();
    }
    if (is_on) {
        block.serial = recorder->serial;
        block.next = (struct record *)((char *)recorder->head + recorder->used);
        block.end = block.next + BLOCK;
        recorder->used = end;
    }
    pthread_mutex_unlock(&recorder->lock);
    return is_on;
}

struct record *recorder_add(struct recorder *recorder, const struct record *record) {
    if (!atomic_load_explicit(&recorder->is_on, memory_order_relaxed)) return NULL;
    if ((block.serial != recorder->serial || block.next == block.end) && !take_block(recorder))
        return NULL;
    struct record *copy = memcpy(block.next++, record, offsetof(struct record, kind));
    __atomic_store_n(&copy->kind, record->kind, __ATOMIC_RELEASE);
    return copy;
}

struct label *recorder_label(struct recorder *recorder, const char *text) {
    if (!recorder) return NULL;
    struct digest key = digest_string(DIGEST_EMPTY, text);
    struct label *label = table_find(&recorder->labels, key);
    if (label) return label;

    size_t length = strlen(text);
    label = memory_zeroed(1, sizeof *label + length + 1);
    memcpy(label->text, text, length + 1);
    label->recorder = recorder;
    table_insert(&recorder->labels, key, label);
    label->id = (uint32_t)recorder->labels.count;
    VEC_PUSH(&recorder->labels_in_order, label);
    write_label_text(label);
    return label;
}

void recorder_edge(struct recorder *recorder, uint32_t node, uint32_t earlier) {
    struct record *edges = recorder->edges;
    if (edges && edges->node == node && recorder->edge_count < EDGES_A_RECORD) {
        edges->earlier[recorder->edge_count++] = earlier;
        return;
    }
    recorder->edges = recorder_add(
        recorder, &(struct record){.kind = RECORD_EDGES, .node = node, .earlier = {earlier}});
    recorder->edge_count = 1;
}

void recorder_site(struct recorder *recorder, tsr_site site, struct record *record) {
    if (!site.file) return;
    if (site.file != recorder->file_text) recorder->file = recorder_label(recorder, site.file);
    recorder->file_text = site.file;
    record->file = recorder->file->id;
    record->line = (uint32_t)site.line;
}

struct interval interval_begin(const struct label *label, struct record record) {
    struct recorder *recorder = label->recorder;
    struct interval interval = {0};
    if (recorder->nvtx) interval.range = nvtx_begin(recorder->nvtx, label->text, &record);
    record.label = label->id;
    record.track = recorder_track;
    if ((interval.record = recorder_add(recorder, &record))) interval.record->start = clock_ns();
    return interval;
}

void interval_end(const struct label *label, struct interval interval) {
    if (interval.record) interval.record->end = clock_ns();
    if (label->recorder->nvtx) nvtx_end(label->recorder->nvtx, interval.range);
}

struct interval interval_begin_wait(const struct label *label) {
    struct record record = {.kind = RECORD_WAIT};
    recorder_site(label->recorder, *label->recorder->site, &record);
    return interval_begin(label, record);
}
