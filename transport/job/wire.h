/* The control protocol, shared by ranks, the server and tsr-launch.
 *
 * A rank talks to its host's agent over an inherited socket, and the agent talks to the head over
 * another socket or over ssh. Both streams carry frames: a header, then `size` bytes. All hosts
 * have the same byte order. Any change to the format needs a new WIRE_VERSION, which must stay the
 * first field of a frame. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { WIRE_VERSION = 6, WIRE_MAX_BYTES = 1 << 20 /* in a frame from a rank */, WIRE_ALIGN = 8 };

/* "descriptor:inode" of the rank's socket. */
#define WIRE_CHANNEL_VARIABLE "TESSERA_CHANNEL"
/* The id of the process that owns the socket. It tells that process's children not to use it. */
#define WIRE_OWNER_VARIABLE "TESSERA_CHANNEL_OWNER"

#define WIRE_RANK_VARIABLE "TESSERA_RANK"
#define WIRE_RANK_COUNT_VARIABLE "TESSERA_RANK_COUNT"
#define WIRE_RESTART_COUNT_VARIABLE "TESSERA_RESTART_COUNT"
/* A dry run has no socket, but the path of a file for reports and the text of a machine file. */
#define WIRE_DRY_RUN_VARIABLE "TESSERA_DRY_RUN"
#define WIRE_MACHINE_VARIABLE "TESSERA_MACHINE"

enum frame_kind {
    /* From a rank. Its agent passes them on to the head, except FRAME_GUARD. */
    FRAME_JOIN,            /* struct wire_join; answered by FRAME_WELCOME */
    FRAME_LEAVE,           /* empty; answered by FRAME_LEFT */
    FRAME_GATHER,          /* its part; answered by FRAME_GATHERED */
    FRAME_GUARD,           /* an absolute path, or empty to release all guarded files */
    FRAME_ABORT,           /* a message */
    FRAME_CRASH,           /* struct wire_crash */
    FRAME_STATE,           /* text: what it runs and waits for */
    FRAME_ERROR_PRINTED,   /* an int32_t: whether an error that it printed is still pending */
    FRAME_MEMORY_REQUEST,  /* text: the memory it has requested, in case it is killed */
    FRAME_PERMANENT_ERROR, /* an int32_t: whether its error would recur after a restart */
    FRAME_CALLS,           /* a uint64_t: see stopping.h */
    FRAME_FAILED, /* struct wire_failure; from a process that could not start, or from an agent */
    /* To a rank. */
    FRAME_WELCOME,    /* struct wire_welcome */
    FRAME_LEFT,       /* empty; nothing follows it until the next join */
    FRAME_GATHERED,   /* a uint64_t size for each rank, then the parts, each padded to WIRE_ALIGN */
    FRAME_GUARDED,    /* empty; from the server, once another rank has the guarded path */
    FRAME_GET_STATE,  /* empty; answered by FRAME_STATE */
    FRAME_STOP_ASKED, /* empty: the launcher has been asked to stop the job */
    FRAME_COUNT_CALLS, /* a uint64_t; answered by FRAME_CALLS */
    FRAME_STOP_AT,     /* a uint64_t: see stopping.h */
    /* Empty. The head and its agents send each other one at every tick. A rank echoes each one. */
    FRAME_HEARTBEAT,
    /* From an agent. */
    FRAME_EXITED,      /* struct wire_exit */
    FRAME_SILENT,      /* an int32_t: enum silence */
    FRAME_ADDRESSES,   /* the host's, each a struct wire_address */
    FRAME_STALLED,     /* struct wire_address: a peer that does not acknowledge */
    FRAME_OUT,         /* a rank's standard output: whole lines, as a rule */
    FRAME_ERR,         /* likewise, its standard error */
    FRAME_INPUT_TAKEN, /* empty: there is room for the next FRAME_INPUT */
    FRAME_DONE,        /* empty, and the last: nothing of the job is left on the host */
    /* To an agent. */
    FRAME_SETUP,        /* the first: see tools/launch/setup.h */
    FRAME_STOP,         /* struct wire_stop */
    FRAME_SIGNAL,       /* an int32_t: a signal to pass on to the ranks, while the job goes on */
    FRAME_INPUT,        /* bytes for rank 0, or empty at their end */
    FRAME_OUTPUT_TAKEN, /* a uint64_t: so many more bytes of output may come */
    FRAME_SUSPEND,      /* empty */
    FRAME_RESUME,       /* empty */
};

struct frame {
    uint16_t version, kind;
    int32_t rank; /* between an agent and the head: the rank that it concerns */
    uint64_t size;
};

/* The linker's build id, truncated or padded, or else a digest of the file. All zeros if the file
 * cannot be read. */
struct wire_build {
    unsigned char id[20];
};

struct wire_join {
    int32_t pid, thread; /* the thread is the listener, which answers heartbeats */
    struct wire_build library, program;
};

struct wire_welcome {
    int32_t rank, rank_count, local_rank, local_count, host, host_count, cores, oversubscribed;
};

struct wire_exit {
    int32_t status, signal; /* the signal is 0 unless one killed it */
    int32_t memory_ran_out; /* the host's OOM killer has acted since the job began */
};

struct wire_crash {
    int32_t signal;
    int32_t fatal; /* 0 if the program has its own handler, and may survive */
    char task[504];
};

/* IPv6, or IPv4 mapped into it. */
struct wire_address {
    unsigned char bytes[16];
};

enum silence { SILENCE_NONE, SILENCE_STOPPED, SILENCE_FROZEN, SILENCE_GONE };

struct wire_failure {
    int32_t status;       /* for the launcher to exit with */
    int32_t is_transient; /* a restart may succeed */
    char text[1016];
};

struct wire_stop {
    int32_t failed;
    int32_t signal; /* that the launcher got, to be passed on; or 0 */
};

/* These block, and return false with errno set if the other end has gone. */
bool wire_send(int fd, enum frame_kind kind, const void *data, size_t size);
bool wire_receive(int fd, void *data, size_t size);
