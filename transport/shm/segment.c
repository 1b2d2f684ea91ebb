/* Makes this rank's segment, connects it to its peers', and advances the links that are in use. */
#include "transport/messages/private.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

/* ---- The segment: a mailbox, and then a ring for each link, in whole pages ---- */

static size_t whole_pages(size_t size) {
    return round_up(size, (size_t)sysconf(_SC_PAGESIZE));
}

static size_t mailbox_size(const struct shm *shm) {
    return whole_pages(sizeof(struct mailbox) + (shm->links.count + 1) * sizeof(atomic_int));
}

static size_t ring_offset(const struct shm *shm, size_t index) {
    return mailbox_size(shm) + index * whole_pages(sizeof(struct ring));
}

/* A lack of memory is handled as for the runtime's other records (base/memory.h). */
static void *map(int file, size_t offset, size_t size) {
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)offset);
    if (data == MAP_FAILED && errno == ENOMEM) {
        memory_give_up_reserves(size);
        data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)offset);
    }
    return data == MAP_FAILED ? NULL : data;
}

/* A pipe is opened for reading too, so that a write to it never raises SIGPIPE. */
static int open_descriptor_of(int process, int descriptor) {
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", process, descriptor);
    return open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
}

void shm_create(struct shm *shm, struct shm_rights rights, struct locality *self) {
    hold_standard_descriptors();
    self->can_share = self->can_share && rights.may_share &&
                      (shm->file = memfd_create("tessera-rings", MFD_CLOEXEC)) >= 0 &&
                      !pipe2(shm->pipe, O_NONBLOCK | O_CLOEXEC);
    self->file = shm->file;
    self->pipe = shm->pipe[0];
    shm->may_copy = rights.may_copy;
}

void shm_add_link(struct shm *shm, int rank, const struct locality *locality) {
    VEC_PUSH(&shm->links, (struct shm_link){.shm = shm,
                                            .may_copy = shm->may_copy,
                                            .rank = rank,
                                            .pipe = -1,
                                            .process = locality->process,
                                            .their_file = locality->file,
                                            .their_pipe = locality->pipe});
}

tsr_status shm_open_mailbox(struct shm *shm, struct error *error) {
    size_t size = ring_offset(shm, shm->links.count);
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && size > limit.rlim_cur)
        return error_set(error, TSR_ERROR_SYSTEM,
                         "rank %d needs %zu KiB of shared memory, more than `ulimit -f` allows",
                         shm->network->rank, size >> 10);
    if (ftruncate(shm->file, (off_t)size) || !(shm->mailbox = map(shm->file, 0, mailbox_size(shm))))
        return error_set(error, TSR_ERROR_SYSTEM, "rank %d cannot make its shared memory: %s",
                         shm->network->rank, strerror(errno));
    shm->connected = NEW_ARRAY(struct shm_link *, shm->links.count);
    /* Where Yama is in use, only a process's ancestors could otherwise copy from it. */
    if (shm->may_copy && shm->links.count > 1) prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    return TSR_OK;
}

static void unmap_link(struct shm_link *link, struct ring *in) {
    if (in) munmap(in, sizeof *in);
    if (link->out) munmap(link->out, sizeof *link->out);
    if (link->mailbox) munmap(link->mailbox, mailbox_size(link->shm));
    if (link->pipe >= 0) close(link->pipe);
    link->out = NULL;
    link->mailbox = NULL;
    link->pipe = -1;
}

void shm_close(struct shm *shm) {
    VEC_EACH(link, &shm->links) {
        unmap_link(link, link->in);
        large_drop_fetches(link);
        VEC_FREE(&link->signals);
    }
    if (shm->mailbox) munmap(shm->mailbox, mailbox_size(shm));
    const int descriptors[] = {shm->file, shm->pipe[0], shm->pipe[1]};
    for (size_t d = 0; d < COUNT_OF(descriptors); d++)
        if (descriptors[d] >= 0) close(descriptors[d]);
    VEC_FREE(&shm->links);
    free((void *)shm->connected);
}

/* ---- Connecting ---- */

static void report_failure(const struct shm_link *link, int code) {
    struct network *network = link->shm->network;
    if (atomic_load(&network->stopping)) return;
    struct error error;
    error_from_segment(rank_name_of(network, network->rank), rank_name_of(network, link->rank),
                       code, &error);
    network->listener.on_failure(network->listener.owner, &error);
}

static bool map_link(struct shm_link *link) {
    struct shm *shm = link->shm;
    size_t theirs = (size_t)(link - shm->links.at);
    struct ring *in = NULL;
    hold_standard_descriptors();
    int file = open_descriptor_of(link->process, link->their_file);
    if (file >= 0) link->pipe = open_descriptor_of(link->process, link->their_pipe);
    if (link->pipe >= 0) link->mailbox = map(file, 0, mailbox_size(shm));
    if (link->mailbox) link->out = map(file, ring_offset(shm, (size_t)shm->index), sizeof *in);
    if (link->out) in = map(shm->file, ring_offset(shm, theirs), sizeof *in);
    int code = errno;
    if (file >= 0) close(file);
    if (!in) {
        unmap_link(link, NULL);
        report_failure(link, code);
        return false;
    }
    atomic_store(&link->in, in);
    shm->connected[atomic_load(&shm->connected_count)] = link;
    atomic_fetch_add(&shm->connected_count, 1);
    return true;
}

bool shm_connect(struct shm_link *link) {
    if (!map_link(link)) return false;
    struct mailbox *mailbox = link->mailbox;
    atomic_store(&mailbox->callers[atomic_fetch_add(&mailbox->caller_count, 1)],
                 link->shm->index + 1);
    return true;
}

/* Returns the link of the next peer that has connected to this rank, or NULL. */
static struct shm_link *next_caller(const struct shm *shm) {
    int seen = atomic_load_explicit(&shm->callers_seen, memory_order_relaxed);
    int caller = shm->mailbox ? atomic_load(&shm->mailbox->callers[seen]) : 0;
    return caller ? &shm->links.at[caller - 1] : NULL;
}

/* ---- Sleeping ---- */

void shm_set_asleep(struct shm *shm, bool is_asleep) {
    if (shm->mailbox && atomic_load(&shm->mailbox->is_asleep) != is_asleep)
        atomic_store(&shm->mailbox->is_asleep, is_asleep);
}

/* A write fails only if the pipe is full, and the peer then wakes anyway. */
void shm_write_to_pipe(const struct shm_link *link) {
    if (atomic_exchange(&link->mailbox->is_asleep, false) && write(link->pipe, "", 1) < 0) return;
}

void shm_empty_pipe(const struct shm *shm) {
    char bytes[64];
    while (read(shm->pipe[0], bytes, sizeof bytes) == sizeof bytes) {
    }
}

/* ---- Progress ---- */

static bool is_being_fetched(const struct shm_link *link) {
    return link->shm->may_copy &&
           atomic_load_explicit(&link->out->copy.unclaimed, memory_order_relaxed);
}

bool shm_has_work(const struct shm *shm, const struct shm_link *skipped) {
    int count = atomic_load_explicit(&shm->connected_count, memory_order_acquire);
    for (int c = 0; c < count; c++) {
        const struct shm_link *link = shm->connected[c];
        if ((link != skipped && shm_has_slot(link)) ||
            atomic_load_explicit(&link->has_queued, memory_order_relaxed) || is_being_fetched(link))
            return true;
    }
    return next_caller(shm);
}

bool shm_progress(struct shm *shm, const struct shm_link *skipped, bool is_idle) {
    for (struct shm_link *link; (link = next_caller(shm)); atomic_fetch_add(&shm->callers_seen, 1))
        if (!link->out) map_link(link);

    bool advanced = false;
    int count = atomic_load_explicit(&shm->connected_count, memory_order_relaxed);
    for (int c = 0; c < count; c++) {
        struct shm_link *link = shm->connected[c];
        if (link != skipped && shm_has_slot(link)) {
            shm_try_receive(link, NULL);
            advanced = true;
        }
        if (!atomic_load_explicit(&link->has_queued, memory_order_relaxed)) continue;
        advanced |= shm_flush(link);
        advanced |= large_fetch(link, is_idle);
        if (!link->oldest_send && !link->signals.count && !link->oldest_fetch)
            atomic_store_explicit(&link->has_queued, false, memory_order_relaxed);
    }
    for (int c = 0; is_idle && !advanced && c < count; c++)
        advanced = is_being_fetched(shm->connected[c]) && large_help(shm->connected[c]);
    return advanced;
}
