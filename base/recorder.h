/* Notes what a rank does, for a profile and as NVTX ranges.
 *
 * Records go into a mapped file, so they outlive a crash and take little of the process's memory.
 * Whatever may be recorded carries a label, which is NULL when nothing is: that test is all that
 * this costs when it is off. */
#pragma once

#include "base/error.h"
#include "base/records.h"

struct recorder;

/* A name, which lasts as long as its recorder. */
struct label {
    struct recorder *recorder;
    uint32_t id;
    int64_t gpu_ns; /* that its last kernel took; the GPU's thread's own */
    char text[];
};

/* The track of the calling thread, which each of the runtime's sets as it starts. */
extern _Thread_local uint16_t recorder_track __attribute__((tls_model("initial-exec")));

/* `site` is kept, and always has the program's call in hand. */
struct recorder *recorder_open(const tsr_site *site);
void recorder_close(struct recorder *recorder);

/* Records are kept between these two. The first makes the file, which grows up to `size`. The
 * second comes when no node is running, and returns the size of the part, which follows
 * its head. */
tsr_status recorder_start(struct recorder *recorder, const char *path, const struct part_head *head,
                          size_t size, struct error *error);
size_t recorder_stop(struct recorder *recorder, struct part_head **head);

/* ---- For the thread that launches ---- */

struct label *recorder_label(struct recorder *recorder, const char *text); /* or NULL, for NULL */
void recorder_edge(struct recorder *recorder, uint32_t node, uint32_t earlier);
void recorder_site(struct recorder *recorder, tsr_site site, struct record *record);

/* ---- For any thread ---- */

/* Returns the copy, which may be changed until recorder_stop; or NULL if it was not kept. */
struct record *recorder_add(struct recorder *recorder, const struct record *record);

/* A stretch of time that has begun. Only a message's may end on another thread. */
struct stretch {
    struct record *record;
    uint64_t range;
};

struct stretch stretch_begin(const struct label *label, struct record record);
void stretch_end(const struct label *label, struct stretch stretch);

struct stretch stretch_begin_wait(const struct label *label); /* of the program, in its call */
