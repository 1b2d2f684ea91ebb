/* Starting and ending a runtime. This is the only layer that knows all the others.
 *
 * tsr_init joins the job, agrees a table of the ranks' hardware, and then opens the network, the
 * graph and each layer from the bottom up. tsr_finalize waits for all work, writes the reports, and
 * closes them in the opposite order. A start that fails closes as much as it had opened. */
#pragma once

#include "runtime/api/api.h"
#include "runtime/launch/launch.h"
#include "runtime/replay/replay.h"

/* A runtime is one allocation, which has the state that its pointers lead to. */
struct runtime_parts {
    tsr_runtime rt;
    struct data data;
    struct objects objects;
    struct launch_state launches;
    struct replay_state replay;
    struct api_state api;

    /* These are this layer's own. */
    char *paths[3];            /* to which the settings that name files point */
    struct topology *topology; /* NULL with one worker */
    struct machine_table *machine_table;
    struct memory_listener memory_listener;
    tsr_runtime *next_in_process;
};

static inline struct runtime_parts *parts_of(tsr_runtime *rt) {
    return (struct runtime_parts *)rt;
}

/* ---- machine_table.c: the table of all ranks' hardware ---- */

tsr_status machine_table_take(tsr_runtime *rt, const tsr_init_desc *desc, struct error *error);
void machine_table_free(struct machine_table *machine_table);

/* ---- process.c: what a runtime asks of the whole process ---- */

/* Between these two calls, running out of memory for the runtime's own records fails the
 * runtime. */
void exhaustion_watch(tsr_runtime *rt);
void exhaustion_unwatch(tsr_runtime *rt);

/* Between these, a forked child's calls are refused. */
void forks_watch(tsr_runtime *rt);
void forks_unwatch(tsr_runtime *rt);

/* ---- activity.c: what this rank is doing, for SIGUSR1, a crash or a warning ---- */

void activity_open(tsr_runtime *rt);
