/* Checkpoints. Include tsr_runtime.h, whose rules apply, rather than this file.
 *
 *     tsr_list all = TSR_TENSORS(TSR_TENSOR("u", blocks), TSR_TENSOR("total", total));
 *     int64_t step = 0;
 *     bool found;
 *     tsr_restore(rt, .path = path, .tensors = all, .state = &step, .state_size = sizeof step,
 *                 .found = &found);
 *     ...
 *     tsr_checkpoint(rt, .path = path, .tensors = all, .state = TSR_VALUE(step));
 *
 * A checkpoint is one safetensors file with checksums, in a directory that all ranks share. Each
 * item of `.tensors` is a region with fields of any types. A partition stands for all of its
 * region, and only says which rank moves what. An item with no name takes its region's. A ragged
 * partition stands for its pieces, and makes a checkpoint block until their lengths are known. */
#ifndef TSR_CHECKPOINT_H
#define TSR_CHECKPOINT_H

#include "tsr_host.h"

/* Blocks, tiles and shards are saved by the ranks that they are on, without their halos. For a
 * region, or for pieces that are sparse, periodic, overlap or leave gaps, each rank saves an
 * even block. Pending reductions are added up first, and data on GPUs is fetched into host
 * memory, which is kept for the next checkpoint.
 *
 * A task named tsr_checkpoint copies each piece in host memory, and later writers of the piece
 * wait only for that task. A thread of each rank then writes the copies. A piece that does not
 * fit within TSR_CHECKPOINT_MEMORY is written by its task, so its later writers wait for the
 * disk. A restore reads the file twice: each rank checks an even share, and then tasks load the
 * pieces.
 *
 * A later chdir does not move the path. A save, or any call that reads the same file, waits
 * until the checkpoint is on disk. If several jobs checkpoint to one path, each succeeds, and
 * the last to finish is kept. Metadata keys that start with "tessera." are refused. */

typedef struct tsr_checkpoint_desc {
    tsr_header header;
    const char *path TSR_ZERO_;  /* the same on every rank */
    tsr_list tensors TSR_ZERO_;  /* TSR_TENSORS(TSR_TENSOR("u", u), ...); 100,000 fields at most */
    tsr_value state TSR_ZERO_;   /* TSR_VALUE(x); the same on every rank, and at most 1 GiB */
    tsr_list metadata TSR_ZERO_; /* TSR_METADATA({"run", "7"}, ...), for tsr_file_list and Python */
} tsr_checkpoint_desc;

/* Saves the values as they are at this call, while later tasks go on. It blocks until every rank
 * has called it and the previous checkpoint is on disk, but not for any other work.
 *
 * The new file replaces the old in one step, once all earlier work has ended well on every rank,
 * and at the latest in the next tsr_wait or tsr_finalize. A path that cannot be written, or a disk
 * with too little room, is a refusal; a write that fails later ends the job. Whatever happens, the
 * path has the old checkpoint or the new one, whole. */
TSR_API_ tsr_status tsr_checkpoint(tsr_runtime *rt, const tsr_checkpoint_desc *desc);
#define tsr_checkpoint(rt, ...) tsr_checkpoint(rt, TSR_DESC_(tsr_checkpoint_desc, __VA_ARGS__))

typedef struct tsr_restore_desc {
    tsr_header header;
    const char *path TSR_ZERO_; /* the same on every rank */
    tsr_list tensors TSR_ZERO_; /* some or all of those saved, with the same shapes and types */
    void *state TSR_ZERO_;      /* gets the saved state, on every rank; NULL to leave it out */
    size_t state_size TSR_ZERO_;
    /* Is set to whether a checkpoint was restored. With this, it is no error if nothing is at the
     * path, and nothing else is changed. Its directory must still exist. */
    bool *found TSR_ZERO_;
} tsr_restore_desc;

/* Sets the regions and the state from a checkpoint that any number of ranks saved, through any
 * partitions. Blocks until that, and all launched work, has ended on every rank. The whole file is
 * checked first: one that is damaged, newer or does not fit is refused with TSR_ERROR_FILE. */
TSR_API_ tsr_status tsr_restore(tsr_runtime *rt, const tsr_restore_desc *desc);
#define tsr_restore(rt, ...) tsr_restore(rt, TSR_DESC_(tsr_restore_desc, __VA_ARGS__))

/* Whether the job has been asked to stop, by SIGTERM or SIGUSR2 to its launcher or to any rank.
 * Every rank calls it, once in each step, and gets the same answer. That then stays true:
 *
 *     if (tsr_stop_requested(rt)) {
 *         tsr_checkpoint(rt, .path = path, .tensors = all, .state = TSR_VALUE(step));
 *         break;
 *     }
 *
 * From the first call until tsr_finalize those signals no longer end the process, and a handler
 * that the program has installed by then still runs. It sends no message until there is a request,
 * and never waits for the last two steps. It does wait for older work if more than about half a
 * second of that is queued, so that a checkpoint comes in time. It is false while an error stands,
 * and in a dry run. */
TSR_API_ bool tsr_stop_requested(tsr_runtime *rt, tsr_site site);
#define tsr_stop_requested(rt) tsr_stop_requested(rt, TSR_SITE)

#endif
