/* A job's hosts, as a user or a scheduler names them, and which ranks each gets. */
#pragma once

#include "base/base.h"

enum { MAX_HOSTS = 1 << 16, MAX_SLOTS = 1 << 16, LONGEST_HOST_NAME = 255 };
enum { MAX_HOSTFILE_BYTES = 16 << 20 };

/* A host that is named again adds up. */
struct host {
    char *name;
    int slots;  /* the most ranks that it takes, unless it has shares */
    int shares; /* of the ranks beyond all slots: one for each time it was named with no count */
    bool is_excluded; /* it has neither, however often it is named */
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

/* All slots and shares. */
int64_t hosts_capacity(const struct hosts *hosts);

/* Gives each host a run of ranks, and drops those that get none. Slots are filled in order. No host
 * may be added afterwards. */
tsr_status hosts_assign_ranks(struct hosts *hosts, int rank_count, struct error *error);

/* ---- hosts_parse.c ---- */

/* Each adds to the hosts. As "a,b:4,gpu[01-04,09]". */
tsr_status hosts_parse_list(struct hosts *hosts, const char *text, struct error *error);
/* A hostfile's bytes. An error starts with the number of its line. */
tsr_status hosts_parse_file(struct hosts *hosts, const char *bytes, size_t size,
                            struct error *error);
tsr_status hosts_read_file(struct hosts *hosts, const char *path, struct error *error);
/* Slurm's nodes, and their tasks as "2(x3),1", or NULL. Tasks become shares. */
tsr_status hosts_parse_slurm(struct hosts *hosts, const char *nodes, const char *tasks,
                             struct error *error);
