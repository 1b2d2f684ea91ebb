/* Records what a rank does, for a profile and as NVTX ranges.
 *
 * Records go into a mapped file, so they survive a crash and take little of the process's memory.
 * Every object that may be recorded has a label, which is NULL when profiling is off. Testing that
 * pointer is then the only cost. */
#pragma once

#include "base/error.h"
#include "base/records.h"

struct recorder;

/* A name, which lasts as long as its recorder. */
struct label {
    struct recorder *recorder;
    uint32_t id;
    int64_t gpu_ns; /* the duration of its last kernel; only the GPU's thread uses it */
    char text[];
};

/* The calling thread's track. Each of the runtime's threads sets it when it starts. */
extern _Thread_local uint16_t recorder_track __attribute__((tls_model("initial-exec")));

/* The recorder keeps `site`, which must always hold the source line of the current public call. */
struct recorder *recorder_open(const tsr_site *site);
void recorder_close(struct recorder *recorder);

/* Records are kept from recorder_start to recorder_stop. recorder_start creates the file, which
 * grows up to `size`. recorder_stop must be called while no node is running. It sets `*head` to the
 * start of the rank's part, and returns the part's size. */
tsr_status recorder_start(struct recorder *recorder, const char *path, const struct part_head *head,
                          size_t size, struct error *error);
size_t recorder_stop(struct recorder *recorder, struct part_head **head);

/* ---- For the thread that launches ---- */

struct label *recorder_label(struct recorder *recorder, const char *text); /* or NULL, for NULL */
void recorder_edge(struct recorder *recorder, uint32_t node, uint32_t earlier);
void recorder_site(struct recorder *recorder, tsr_site site, struct record *record);

/* ---- For any thread ---- */

/* Returns the stored copy, which may be changed until recorder_stop, or NULL if none was stored. */
struct record *recorder_add(struct recorder *recorder, const struct record *record);

/* An interval of time that has begun. Only a message's interval may end on another thread. */
struct interval {
    struct record *record;
    uint64_t range;
};

struct interval interval_begin(const struct label *label, struct record record);
void interval_end(const struct label *label, struct interval interval);

struct interval
interval_begin_wait(const struct label *label); /* the program waits in a public call */
