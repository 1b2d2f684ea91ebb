/* A rank's side of the job: who it is, and its control channel to the launcher.
 * The channel is for start-up, the end and failures. No launch ever uses it. */
#pragma once

#include "device/described.h"

struct job;

struct job_info {
    int rank, rank_count;
    int local_rank, local_count; /* among the ranks of this host */
    int host, host_count;        /* hosts are numbered in the order of their first ranks */
    int cores;                   /* this rank's share of the host, at least 1 */
    bool oversubscribed;         /* ranks share cores, so none may spin */
    bool launched;               /* by tsr-launch */
    /* In a dry run, which plays this rank alone, the machine that it plays it on; else NULL. */
    const struct described_machine *described;
};

/* Without a launcher this is a job of one rank, with no socket. A process may join again after it
 * has left. */
struct job *job_join(struct error *error);

/* Ranks that can already reach each other. The function is as tsr_init's `.all_gather`. */
struct job_group {
    int rank, rank_count;
    int (*all_gather)(void *context, const void *mine, void *all, size_t size);
    void *context;
};

/* Makes a job of them, whatever the launcher. The function is used only during this call.
 * `rank_0_prints` says that rank 0 has the same error, and is the one to print it. */
struct job *job_join_group(const struct job_group *group, bool *rank_0_prints, struct error *error);

/* Which of the host's GPUs is this rank's, before it is taken modulo their count. */
int job_gpu_number(const struct job *job);

/* Tells the launcher that this rank has finalized, and frees the job. Does not wait for others. */
void job_leave(struct job *job);

const struct job_info *job_describe(const struct job *job);

/* Every rank's bytes, in one allocation that the caller frees. Each part is aligned to 8. */
struct job_part {
    const void *data;
    size_t size;
};

/* Blocks, asleep, until every rank has called it. Sizes may differ and be 0, up to 1 MiB. Returns
 * one part for each rank. In a dry run every part is this rank's own. */
struct job_part *job_all_gather(struct job *job, const void *data, size_t size,
                                struct error *error);

/* Hands a dry run's report, which is one line, to the launcher. */
tsr_status job_report(struct job *job, const char *line, struct error *error);

/* Asks that a file be removed if the job fails, until it is called again with NULL. */
void job_guard_file(struct job *job, const char *path);

/* Says that this rank has printed an error, or that the program has cleared it. While it stands,
 * the launcher adds no message of its own for ranks that exit with a status. Any thread may call
 * it. */
void job_note_error_printed(struct job *job, bool is_pending);

/* Says that this process has an error which a restart would meet again, or that it no longer has.
 * It needs no job, since tsr_init may fail before there is one. Any thread may call it. */
void job_note_permanent_error(bool is_permanent);

/* Whether any rank has been asked to stop. The n-th call has the same answer on every rank, and
 * waits for no other rank's program. From the first call on, SIGTERM and SIGUSR2 are requests. */
bool job_stop_requested(struct job *job);

/* Says how much memory this rank has asked for, worded to follow "it had asked for ". That is shown
 * if the kernel kills the rank for lack of memory. */
void job_note_memory_request(struct job *job, const char *text);

/* What the runtime can tell the launcher about this rank. Each function writes text of up to
 * `size` bytes, with its zero, into a buffer that starts empty. */
struct job_inspector {
    /* What the rank runs and waits for, in one or more lines, for SIGUSR1. It is called on the
     * thread that answers heartbeats, so it may wait for no task and no peer. */
    void (*describe)(void *context, char *text, size_t size);
    /* The task that the calling thread runs, if any, worded to follow "in ". It is called in the
     * handler of a crash, so it must be async-signal-safe. */
    void (*name_task)(void *context, char *text, size_t size);
    void *context;
};

/* Copies the witness. After a call with NULL, the last one is no longer in use. */
void job_set_inspector(struct job *job, const struct job_inspector *inspector);

/* Ends the whole job with status 1. The first such message is printed, and no other. Any
 * thread may call it, at any time. Only for a job of several ranks, or a launched one. */
_Noreturn void job_abort(struct job *job, const char *message);
