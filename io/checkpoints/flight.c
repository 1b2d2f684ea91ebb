/* The copies of a checkpoint's pieces, and the thread that writes and commits them. */
#include "io/checkpoints/flight.h"

#include "base/files.h"
#include "device/topology.h"
#include "io/checkpoints/checksum.h"
#include "io/checkpoints/manifest.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20 };

/* ---- Pieces ---- */

static tsr_status write_piece(struct flight *flight, struct piece piece, int number,
                              struct error *error) {
    uint32_t term = checksum_piece(&piece);
    piece.fd = flight->fd;
    piece.buffer = memory_resize(NULL, PIECE_BUFFER, 1);
    tsr_status status = piece_write(&piece, flight->address.may_map, error);
    free(piece.buffer);
    pthread_mutex_lock(&flight->lock);
    flight->sums[number] ^= term;
    pthread_mutex_unlock(&flight->lock);
    return status;
}

/* Large copies are mapped, so that they fault less, and surely go back to the system. */
static void *copy_allocate(size_t size) {
    if (size < HUGE_PAGE) return malloc(size);
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return NULL;
    madvise(data, size, MADV_HUGEPAGE);
    return data;
}

static void copy_free(struct flight *flight, const struct copy *copy) {
    if (copy->size < HUGE_PAGE)
        free(copy->view.data);
    else if (copy->view.data)
        munmap(copy->view.data, copy->size);
    pthread_mutex_lock(&flight->lock);
    flight->room += (int64_t)copy->size;
    pthread_mutex_unlock(&flight->lock);
}

static bool copy_make(struct flight *flight, const struct piece *piece, struct copy *copy) {
    copy->layout = *piece->layout;
    memcpy(copy->origin.at, piece->origin, TSR_MAX_DIMS * sizeof *piece->origin);
    copy->view = piece->view;
    int64_t count = 1;
    for (int d = copy->view.dims - 1; d >= 0; d--) {
        copy->view.stride[d] = count;
        count *= copy->view.hi[d] - copy->view.lo[d];
    }
    copy->size = (size_t)(count * copy->view.element_size);

    pthread_mutex_lock(&flight->lock);
    flight->room -= (int64_t)copy->size;
    bool fits = flight->room >= 0;
    pthread_mutex_unlock(&flight->lock);
    copy->view.data = fits ? copy_allocate(copy->size) : NULL;
    if (!copy->view.data) {
        copy_free(flight, copy);
        return false;
    }
    client_copy_view(flight->rt, &copy->view, &piece->view);
    return true;
}

static tsr_status name_failure(const struct flight *flight, struct error *error) {
    return error_prefix(error,
                        "cannot save %.1024s, of %" PRId64 " bytes, on rank %d: ", flight->path,
                        flight->file_size, tsr_rank(flight->rt));
}

tsr_status flight_take(struct flight *flight, const struct piece *piece, int number,
                       struct error *error) {
    struct copy copy = {.number = number};
    if (!copy_make(flight, piece, &copy))
        return write_piece(flight, *piece, number, error) ? name_failure(flight, error) : TSR_OK;
    pthread_mutex_lock(&flight->lock);
    VEC_PUSH(&flight->copies, copy);
    pthread_cond_signal(&flight->bell);
    pthread_mutex_unlock(&flight->lock);
    return TSR_OK;
}

/* Returns false when there will be no more. */
static bool next_copy(struct flight *flight, struct copy *copy) {
    pthread_mutex_lock(&flight->lock);
    while (!flight->copies.count && !flight->complete)
        pthread_cond_wait(&flight->bell, &flight->lock);
    bool any = flight->copies.count > 0;
    if (any) *copy = flight->copies.at[--flight->copies.count];
    pthread_mutex_unlock(&flight->lock);
    return any;
}

static tsr_status write_copies(struct flight *flight, struct error *error) {
    tsr_status status = TSR_OK;
    for (struct copy copy; status == TSR_OK && next_copy(flight, &copy);) {
        struct piece piece = {.layout = &copy.layout, .origin = copy.origin.at, .view = copy.view};
        status = write_piece(flight, piece, copy.number, error);
        copy_free(flight, &copy);
    }
    return status;
}

/* ---- The commit ---- */

/* One host has one cache, which rank 0's commit flushes. */
static tsr_status flush(const struct flight *flight, struct error *error) {
    return flight->reads_back && fdatasync(flight->fd) != 0 ? file_errno(error) : TSR_OK;
}

static tsr_status write_front(struct flight *flight, struct error *error) {
    tsr_range state = flight->extents[flight->tensor_count - 1];
    size_t state_size = (size_t)(state.hi - state.lo);
    flight->sums[flight->tensor_count - 1] = checksum_bytes(flight->state, state_size);
    manifest_seal(flight->header, flight->header_size, flight->sums, flight->tensor_count);
    if (bytes_write(flight->fd, flight->header, flight->header_size, 0, error) != TSR_OK ||
        bytes_write(flight->fd, flight->state, state_size, state.lo, error) != TSR_OK)
        return error->status;
    return flush(flight, error);
}

/* Not every shared file system keeps all that several hosts write to one file. Rank 0 starts from
 * the checksums and the others from zeros, so all is well if the terms that are read
 * cancel them. */
static tsr_status read_back(struct flight *flight, struct error *error) {
    const struct job_info *job = job_describe(client_job(flight->rt));
    if (tally_release(&flight->written, error) != TSR_OK) return error->status;
    if (!flight->owns_draft) memset(flight->sums, 0, flight->tensor_count * sizeof *flight->sums);
    hold_standard_descriptors();
    int fd = open(flight->address.path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return file_errno(error);
    tsr_status status = checksum_share(fd, flight->extents, flight->tensor_count, job->rank,
                                       job->rank_count, flight->sums, error);
    close(fd);
    if (status == TSR_OK)
        status = tally_gather(&flight->read_back, flight->sums, flight->tensor_count, error);
    for (size_t t = 0; status == TSR_OK && flight->owns_draft && t < flight->tensor_count; t++)
        if (flight->sums[t])
            status = file_error(error, "it does not read back as it was written; its file system "
                                       "must let several hosts write to parts of one file");
    return status;
}

static tsr_status commit(struct flight *flight, struct error *error) {
    if (flush(flight, error) != TSR_OK ||
        tally_gather(&flight->written, flight->sums, flight->tensor_count, error) != TSR_OK ||
        (flight->owns_draft && write_front(flight, error) != TSR_OK))
        return error->status;
    /* A network file system lets others see all that was written only after this. */
    int closed = close(flight->fd);
    flight->fd = -1;
    if (closed != 0) return file_errno(error);
    if (flight->reads_back && read_back(flight, error) != TSR_OK) return error->status;

    bool commits = flight->owns_draft;
    flight->owns_draft = false;
    if (commits && draft_commit(&flight->draft, error) != TSR_OK) return error->status;
    return tally_release(flight->reads_back ? &flight->read_back : &flight->written, error);
}

static void *fly(void *argument) {
    struct flight *flight = argument;
    struct error error;
    tsr_status status = write_copies(flight, &error);
    if (status == TSR_OK && !flight->abandoned) status = commit(flight, &error);
    if (status != TSR_OK) {
        name_failure(flight, &error);
        fail_at(flight->rt, flight->site, &error);
    }
    pthread_mutex_lock(&flight->lock);
    flight->over = true;
    struct node *sleeper = flight->sleeper;
    pthread_mutex_unlock(&flight->lock);
    if (sleeper) client_wake(sleeper);
    return NULL;
}

/* ---- For the program's thread ---- */

static void finish(struct background_work *work) {
    flight_free((struct flight *)work);
}

struct flight *flight_new(void) {
    struct flight *flight = NEW(struct flight);
    flight->background.finish = finish;
    flight->fd = -1;
    pthread_mutex_init(&flight->lock, NULL);
    pthread_cond_init(&flight->bell, NULL);
    return flight;
}

tsr_status flight_start(struct flight *flight, struct error *error) {
    struct job *job = client_job(flight->rt);
    flight->reads_back = job_describe(job)->host_count > 1;
    flight->sums = NEW_ARRAY(uint32_t, flight->tensor_count);
    flight->room = client_settings(flight->rt)->checkpoint_memory;
    if (!flight->room)
        flight->room = topology_spare_memory("") / 2 / job_describe(job)->local_count;

    if ((flight->fd = draft_open(&flight->address, job, error)) < 0) return error->status;
    int code = thread_start(&flight->thread, "tsr-checkpoint", fly, flight);
    flight->running = code == 0;
    if (flight->running) return TSR_OK;
    return error_set(error, TSR_ERROR_SYSTEM, "cannot start a thread: %s", strerror(code));
}

static void on_complete(void *context, bool failed) {
    struct flight *flight = context;
    pthread_mutex_lock(&flight->lock);
    flight->complete = true;
    flight->abandoned |= failed;
    pthread_cond_signal(&flight->bell);
    pthread_mutex_unlock(&flight->lock);
}

void flight_let_go(struct flight *flight, bool refused) {
    struct network *network = client_network(flight->rt);
    const struct job_info *job = job_describe(client_job(flight->rt));
    flight->abandoned = refused;
    if (!refused) tally_prepare(&flight->written, network, job);
    if (!refused && flight->reads_back) tally_prepare(&flight->read_back, network, job);
    flight->fence = client_after_all(flight->rt, on_complete, flight);
}

static bool is_over(void *context, struct node *sleeper) {
    struct flight *flight = context;
    pthread_mutex_lock(&flight->lock);
    bool over = flight->over || !flight->running;
    flight->sleeper = sleeper;
    pthread_mutex_unlock(&flight->lock);
    return over;
}

void flight_free(struct flight *flight) {
    if (flight->fence) client_sleep(flight->rt, flight->fence, is_over, flight);
    if (flight->running) pthread_join(flight->thread, NULL);
    if (flight->fd >= 0) close(flight->fd);
    if (flight->owns_draft) draft_discard(&flight->draft);
    VEC_EACH(copy, &flight->copies)
        copy_free(flight, copy);
    VEC_FREE(&flight->copies);
    pthread_cond_destroy(&flight->bell);
    pthread_mutex_destroy(&flight->lock);
    free(flight->sums);
    free(flight->state);
    free(flight->extents);
    free(flight->header);
    free(flight->path);
    free(flight);
}
