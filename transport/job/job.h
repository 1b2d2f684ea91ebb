/* A rank's view of its job: which rank it is, and a control channel to the job's coordinator.
 *
 * The ranks must find each other before there is a network, and when one of them fails, the job
 * must end with one message and leave nothing behind. The control channel does both. It carries
 * all-gathers, heartbeats, failures and the paths of temporary files. No launch ever uses it.
 *
 * job_join picks a back end (backend.h) from the environment:
 *   under tsr-launch      channel.c  an inherited socket, through the agent to the head
 *   under mpirun or srun  client.c   a TCP connection to a server thread on rank 0 (group.h)
 *   in a dry run          dry.c      no socket; the rank runs alone
 *   with no launcher      job.c      a job of one rank
 *
 * In the first two, the rank's end is a struct endpoint and the far end has a struct coordinator,
 * and they exchange the frames of wire.h. In job_all_gather, for example, each rank sends a
 * FRAME_GATHER and sleeps. When the coordinator has every part it broadcasts a FRAME_GATHERED,
 * which each rank's listener thread reads before it wakes the caller. */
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
    /* The machine that a dry run simulates; NULL in a real run. */
    const struct described_machine *described;
};

/* Without a launcher this is a job of one rank, with no socket. A process may join again after it
 * has left. */
struct job *job_join(struct error *error);

/* Ranks that can already communicate. The function is like tsr_init's `.all_gather`. */
struct job_group {
    int rank, rank_count;
    int (*all_gather)(void *context, const void *mine, void *all, size_t size);
    void *context;
};

/* Makes a job of the group, under any launcher. The all-gather is used only during this call. On
 * failure, `rank_0_prints` says that rank 0 has the same error and will print it. */
struct job *job_join_group(const struct job_group *group, bool *rank_0_prints, struct error *error);

/* Which of the host's GPUs is this rank's, before it is taken modulo their count. */
int job_gpu_number(const struct job *job);

/* Tells the launcher that this rank has finalized, and frees the job. Does not wait for others. */
void job_leave(struct job *job);

const struct job_info *job_describe(const struct job *job);

/* One rank's data in an all-gather, aligned to 8 bytes. */
struct job_part {
    const void *data;
    size_t size;
};

/* Sleeps until every rank has called it. Sizes may differ, from 0 to 1 MiB. Returns one part for
 * each rank, in one allocation that the caller frees. In a dry run every part is this rank's
 * own. */
struct job_part *job_all_gather(struct job *job, const void *data, size_t size,
                                struct error *error);

/* Hands a dry run's report, which is one line, to the launcher. */
tsr_status job_report(struct job *job, const char *line, struct error *error);

/* Guards a file, so that it is removed if the job fails. A NULL path releases all guarded files. */
void job_guard_file(struct job *job, const char *path);

/* Reports that this rank has printed an error, or that the program has cleared that error. While
 * the error is pending, the launcher prints no message of its own for ranks that exit with a
 * nonzero status. Any thread may call it. */
void job_note_error_printed(struct job *job, bool is_pending);

/* Reports whether this process has an error that would recur after a restart. It takes no job,
 * because tsr_init may fail before there is one. Any thread may call it. */
void job_note_permanent_error(bool is_permanent);

/* Whether any rank has been asked to stop. The n-th call has the same answer on every rank, and
 * waits for no other rank's program. From the first call on, SIGTERM and SIGUSR2 are requests. */
bool job_stop_requested(struct job *job);

/* Reports how much memory this rank has requested, worded to follow "it had asked for ". The
 * launcher shows the text if the kernel kills the rank for lack of memory. */
void job_note_memory_request(struct job *job, const char *text);

/* Callbacks by which the runtime describes this rank to the launcher. Each writes up to `size`
 * bytes of text, including the terminating zero, into a buffer that starts empty. */
struct job_inspector {
    /* What the rank runs and waits for, in one or more lines, for SIGUSR1. It is called on the
     * thread that answers heartbeats, so it may wait for no task and no peer. */
    void (*describe)(void *context, char *text, size_t size);
    /* The task that the calling thread runs, if any, worded to follow "in ". It is called in the
     * handler of a crash, so it must be async-signal-safe. */
    void (*name_task)(void *context, char *text, size_t size);
    void *context;
};

/* Copies the callbacks. After a call with NULL, the previous callbacks are no longer in use. */
void job_set_inspector(struct job *job, const struct job_inspector *inspector);

/* Ends the whole job with status 1. The first such message is printed, and no other. Any
 * thread may call it, at any time. Only for a job of several ranks, or a launched one. */
_Noreturn void job_abort(struct job *job, const char *message);
