/* The control protocol, shared by ranks and tsr-launch.
 *
 * A rank talks to its host's agent over a socket that it inherits, and the agent to the head of the
 * job. Both streams carry frames: a header, then `size` bytes. All hosts have one byte order. Any
 * change here needs a new WIRE_VERSION, which stays the first field of a frame. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { WIRE_VERSION = 1, WIRE_MOST_BYTES = 1 << 20 /* in a frame from a rank */, WIRE_ALIGN = 8 };

/* "descriptor:inode" of the rank's socket. */
#define WIRE_CHANNEL_VARIABLE "TESSERA_CHANNEL"
/* The id of the process that took the socket for itself, which tells its children to leave it. */
#define WIRE_OWNER_VARIABLE "TESSERA_CHANNEL_OWNER"

#define WIRE_RANK_VARIABLE "TESSERA_RANK"
#define WIRE_RANK_COUNT_VARIABLE "TESSERA_RANK_COUNT"
/* A dry run has no socket. It has the path of a file for reports, and the text of a machine file.
 */
#define WIRE_DRY_RUN_VARIABLE "TESSERA_DRY_RUN"
#define WIRE_MACHINE_VARIABLE "TESSERA_MACHINE"

enum frame_kind {
    /* From a rank. */
    FRAME_JOIN,   /* struct wire_join; answered by FRAME_WELCOME */
    FRAME_LEAVE,  /* empty */
    FRAME_GATHER, /* its part; answered by FRAME_GATHERED */
    FRAME_GUARD,  /* an absolute path, or empty to forget those so far */
    FRAME_ABORT,  /* a message */
    /* To a rank. */
    FRAME_WELCOME,  /* struct wire_welcome */
    FRAME_GATHERED, /* a uint64_t size for each rank, then the parts, each padded to WIRE_ALIGN */
    /* From an agent. */
    FRAME_EXITED, /* struct wire_exit */
    FRAME_FAILED, /* struct wire_failure; also from a rank's process that could not start */
    /* To an agent. */
    FRAME_STOP, /* struct wire_stop */
};

struct frame {
    uint16_t version, kind;
    int32_t rank; /* whom it is about, between an agent and the head */
    uint64_t size;
};

struct wire_join {
    int32_t pid;
};

struct wire_welcome {
    int32_t rank, rank_count, local_rank, local_count, host, host_count, cores, oversubscribed;
};

struct wire_exit {
    int32_t status, signal; /* the signal is 0 unless one killed it */
};

struct wire_failure {
    int32_t status; /* for the launcher to exit with */
    char text[1020];
};

struct wire_stop {
    int32_t failed;
    int32_t signal; /* that the launcher got, to be passed on; or 0 */
};

/* These block, and return false with errno set if the other end has gone. */
bool wire_send(int fd, enum frame_kind kind, const void *data, size_t size);
bool wire_receive(int fd, void *data, size_t size);
