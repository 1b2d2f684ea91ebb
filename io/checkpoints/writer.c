/* Stages a checkpoint's pieces, and runs the thread that writes and commits them. */
#include "io/checkpoints/writer.h"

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

static tsr_status write_piece(struct checkpoint_writer *writer, struct piece_io piece, int number,
                              struct error *error) {
    uint32_t partial = checksum_piece(&piece);
    piece.fd = writer->fd;
    piece.buffer = memory_resize(NULL, PIECE_BUFFER, 1);
    tsr_status status = piece_write(&piece, writer->address.may_map, error);
    free(piece.buffer);
    pthread_mutex_lock(&writer->lock);
    writer->sums[number] ^= partial;
    pthread_mutex_unlock(&writer->lock);
    return status;
}

/* Large copies are mapped, so that they take fewer page faults and their memory returns to the
 * system. */
static void *staging_allocate(size_t size) {
    if (size < HUGE_PAGE) return malloc(size);
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return NULL;
    madvise(data, size, MADV_HUGEPAGE);
    return data;
}

static void staged_free(struct checkpoint_writer *writer, const struct staged_piece *copy) {
    if (copy->size < HUGE_PAGE)
        free(copy->view.data);
    else if (copy->view.data)
        munmap(copy->view.data, copy->size);
    pthread_mutex_lock(&writer->lock);
    writer->room += (int64_t)copy->size;
    pthread_mutex_unlock(&writer->lock);
}

static bool stage_piece(struct checkpoint_writer *writer, const struct piece_io *piece,
                        struct staged_piece *copy) {
    copy->layout = *piece->layout;
    memcpy(copy->origin.at, piece->origin, TSR_MAX_DIMS * sizeof *piece->origin);
    copy->view = piece->view;
    int64_t count = 1;
    for (int d = copy->view.dims - 1; d >= 0; d--) {
        copy->view.stride[d] = count;
        count *= copy->view.hi[d] - copy->view.lo[d];
    }
    copy->size = (size_t)(count * copy->view.element_size);

    pthread_mutex_lock(&writer->lock);
    writer->room -= (int64_t)copy->size;
    bool fits = writer->room >= 0;
    pthread_mutex_unlock(&writer->lock);
    copy->view.data = fits ? staging_allocate(copy->size) : NULL;
    if (!copy->view.data) {
        staged_free(writer, copy);
        return false;
    }
    client_copy_view(writer->rt, &copy->view, &piece->view);
    return true;
}

static tsr_status name_failure(const struct checkpoint_writer *writer, struct error *error) {
    return error_prefix(error,
                        "cannot save %.1024s, of %" PRId64 " bytes, on rank %d: ", writer->path,
                        writer->file_size, tsr_rank(writer->rt));
}

tsr_status writer_add_piece(struct checkpoint_writer *writer, const struct piece_io *piece,
                            int number, struct error *error) {
    struct staged_piece copy = {.number = number};
    if (!stage_piece(writer, piece, &copy))
        return write_piece(writer, *piece, number, error) ? name_failure(writer, error) : TSR_OK;
    pthread_mutex_lock(&writer->lock);
    VEC_PUSH(&writer->staged, copy);
    pthread_cond_signal(&writer->has_work);
    pthread_mutex_unlock(&writer->lock);
    return TSR_OK;
}

/* Waits for a staged piece. Returns false when no more will come. */
static bool next_staged(struct checkpoint_writer *writer, struct staged_piece *copy) {
    pthread_mutex_lock(&writer->lock);
    while (!writer->staged.count && !writer->complete)
        pthread_cond_wait(&writer->has_work, &writer->lock);
    bool any = writer->staged.count > 0;
    if (any) *copy = writer->staged.at[--writer->staged.count];
    pthread_mutex_unlock(&writer->lock);
    return any;
}

static tsr_status write_staged(struct checkpoint_writer *writer, struct error *error) {
    tsr_status status = TSR_OK;
    for (struct staged_piece copy; status == TSR_OK && next_staged(writer, &copy);) {
        struct piece_io piece = {
            .layout = &copy.layout, .origin = copy.origin.at, .view = copy.view};
        status = write_piece(writer, piece, copy.number, error);
        staged_free(writer, &copy);
    }
    return status;
}

/* ---- The commit ---- */

/* On a single host there is one page cache, and rank 0's commit flushes it. */
static tsr_status flush(const struct checkpoint_writer *writer, struct error *error) {
    return writer->reads_back && fdatasync(writer->fd) != 0 ? file_errno(error) : TSR_OK;
}

static tsr_status write_header_and_state(struct checkpoint_writer *writer, struct error *error) {
    tsr_range state = writer->extents[writer->tensor_count - 1];
    size_t state_size = (size_t)(state.hi - state.lo);
    writer->sums[writer->tensor_count - 1] = checksum_bytes(writer->state, state_size);
    manifest_set_checksums(writer->header, writer->header_size, writer->sums, writer->tensor_count);
    if (bytes_write(writer->fd, writer->header, writer->header_size, 0, error) != TSR_OK ||
        bytes_write(writer->fd, writer->state, state_size, state.lo, error) != TSR_OK)
        return error->status;
    return flush(writer, error);
}

/* Some shared file systems lose data when several hosts write to one file, so each rank reads part
 * of it back. Rank 0 starts from the expected checksums and the other ranks from zero. The file is
 * intact if the reduction gives zero for every tensor. */
static tsr_status read_back(struct checkpoint_writer *writer, struct error *error) {
    const struct job_info *job = job_describe(client_job(writer->rt));
    if (checksum_tree_notify(&writer->written, error) != TSR_OK) return error->status;
    if (!writer->owns_temp) memset(writer->sums, 0, writer->tensor_count * sizeof *writer->sums);
    hold_standard_descriptors();
    int fd = open(writer->address.path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return file_errno(error);
    tsr_status status = checksum_share(fd, writer->extents, writer->tensor_count, job->rank,
                                       job->rank_count, writer->sums, error);
    close(fd);
    if (status == TSR_OK)
        status =
            checksum_tree_reduce(&writer->read_back, writer->sums, writer->tensor_count, error);
    for (size_t t = 0; status == TSR_OK && writer->owns_temp && t < writer->tensor_count; t++)
        if (writer->sums[t])
            status = file_error(error, "it does not read back as it was written; its file system "
                                       "must let several hosts write to parts of one file");
    return status;
}

static tsr_status commit(struct checkpoint_writer *writer, struct error *error) {
    if (flush(writer, error) != TSR_OK ||
        checksum_tree_reduce(&writer->written, writer->sums, writer->tensor_count, error) !=
            TSR_OK ||
        (writer->owns_temp && write_header_and_state(writer, error) != TSR_OK))
        return error->status;
    /* On a network file system, other hosts are sure to see the writes only after the close. */
    int closed = close(writer->fd);
    writer->fd = -1;
    if (closed != 0) return file_errno(error);
    if (writer->reads_back && read_back(writer, error) != TSR_OK) return error->status;

    bool commits = writer->owns_temp;
    writer->owns_temp = false;
    if (commits && temp_file_commit(&writer->temp, error) != TSR_OK) return error->status;
    return checksum_tree_notify(writer->reads_back ? &writer->read_back : &writer->written, error);
}

static void *writer_main(void *argument) {
    struct checkpoint_writer *writer = argument;
    struct error error;
    tsr_status status = write_staged(writer, &error);
    if (status == TSR_OK && !writer->abandoned) status = commit(writer, &error);
    if (status != TSR_OK) {
        name_failure(writer, &error);
        fail_at(writer->rt, writer->site, &error);
    }
    pthread_mutex_lock(&writer->lock);
    writer->finished = true;
    struct node *sleeper = writer->sleeper;
    pthread_mutex_unlock(&writer->lock);
    if (sleeper) client_wake(sleeper);
    return NULL;
}

/* ---- For the program's thread ---- */

static void finish(struct background_work *work) {
    writer_free((struct checkpoint_writer *)work);
}

struct checkpoint_writer *writer_new(void) {
    struct checkpoint_writer *writer = NEW(struct checkpoint_writer);
    writer->background.finish = finish;
    writer->fd = -1;
    pthread_mutex_init(&writer->lock, NULL);
    pthread_cond_init(&writer->has_work, NULL);
    return writer;
}

tsr_status writer_start(struct checkpoint_writer *writer, struct error *error) {
    struct job *job = client_job(writer->rt);
    writer->reads_back = job_describe(job)->host_count > 1;
    writer->sums = NEW_ARRAY(uint32_t, writer->tensor_count);
    writer->room = client_settings(writer->rt)->checkpoint_memory;
    if (!writer->room)
        writer->room = topology_spare_memory("") / 2 / job_describe(job)->local_count;

    if ((writer->fd = temp_file_open(&writer->address, job, error)) < 0) return error->status;
    int code = thread_start(&writer->thread, "tsr-checkpoint", writer_main, writer);
    writer->running = code == 0;
    if (writer->running) return TSR_OK;
    return error_set(error, TSR_ERROR_SYSTEM, "cannot start a thread: %s", strerror(code));
}

static void on_complete(void *context, bool failed) {
    struct checkpoint_writer *writer = context;
    pthread_mutex_lock(&writer->lock);
    writer->complete = true;
    writer->abandoned |= failed;
    pthread_cond_signal(&writer->has_work);
    pthread_mutex_unlock(&writer->lock);
}

void writer_end_input(struct checkpoint_writer *writer, bool refused) {
    struct network *network = client_network(writer->rt);
    const struct job_info *job = job_describe(client_job(writer->rt));
    writer->abandoned = refused;
    if (!refused) checksum_tree_prepare(&writer->written, network, job);
    if (!refused && writer->reads_back) checksum_tree_prepare(&writer->read_back, network, job);
    writer->fence = client_after_all(writer->rt, on_complete, writer);
}

static bool is_finished(void *context, struct node *sleeper) {
    struct checkpoint_writer *writer = context;
    pthread_mutex_lock(&writer->lock);
    bool finished = writer->finished || !writer->running;
    writer->sleeper = sleeper;
    pthread_mutex_unlock(&writer->lock);
    return finished;
}

void writer_free(struct checkpoint_writer *writer) {
    if (writer->fence) client_sleep(writer->rt, writer->fence, is_finished, writer);
    if (writer->running) pthread_join(writer->thread, NULL);
    if (writer->fd >= 0) close(writer->fd);
    if (writer->owns_temp) temp_file_discard(&writer->temp);
    VEC_EACH(copy, &writer->staged)
        staged_free(writer, copy);
    VEC_FREE(&writer->staged);
    pthread_cond_destroy(&writer->has_work);
    pthread_mutex_destroy(&writer->lock);
    free(writer->sums);
    free(writer->state);
    free(writer->extents);
    free(writer->header);
    free(writer->path);
    free(writer);
}
