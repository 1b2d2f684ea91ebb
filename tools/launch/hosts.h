/* A job's hosts, as a user or a scheduler names them, and which ranks each gets. */
#pragma once

#include "base/base.h"

enum { MAX_HOSTS = 1 << 16, MAX_SLOTS = 1 << 16, LONGEST_HOST_NAME = 255 };
enum { MAX_HOSTFILE_BYTES = 16 << 20 };

/* If a host is named more than once, its slots and shares add up. */
struct host {
    char *name;
    int slots;        /* the most ranks that it takes, unless it has shares */
    int shares;       /* its weight for ranks beyond all slots: 1 each time it has no count */
    bool is_excluded; /* it gets no slots or shares, however often it is named */
    int first_rank, rank_count;
};

/* All zeros is an empty list. */
struct hosts {
    VEC(struct host) list;
    struct table numbers; /* by name */
    int names_seen;
};

/* ---- hosts.c ---- */

void hosts_add(struct hosts *hosts, const char *name, int slots, int shares);
void hosts_exclude(struct hosts *hosts, const char *name);
void hosts_free(struct hosts *hosts);

/* The sum of all slots and shares. */
int64_t hosts_capacity(const struct hosts *hosts);

/* Gives each host a range of ranks, and drops hosts that get none. Slots are filled in order. No
 * host may be added afterwards. */
tsr_status hosts_assign_ranks(struct hosts *hosts, int rank_count, struct error *error);

/* ---- hosts_parse.c ---- */

/* Each of these adds to `hosts`. This one parses a list such as "a,b:4,gpu[01-04,09]". */
tsr_status hosts_parse_list(struct hosts *hosts, const char *text, struct error *error);
/* A hostfile's bytes. An error starts with the number of its line. */
tsr_status hosts_parse_file(struct hosts *hosts, const char *bytes, size_t size,
                            struct error *error);
tsr_status hosts_read_file(struct hosts *hosts, const char *path, struct error *error);
/* Slurm's nodes, and their tasks as "2(x3),1", or NULL. Tasks become shares. */
tsr_status hosts_parse_slurm(struct hosts *hosts, const char *nodes, const char *tasks,
                             struct error *error);
