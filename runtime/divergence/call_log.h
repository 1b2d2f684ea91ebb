/* Catches ranks whose calls differ.
 *
 * Each rank keeps a running digest of its calls, and a ring of the recent ones. The digest stamps
 * every message, so ranks that have diverged take no data from each other: they can only stall.
 *   call_log.c   the ring, which also bounds how far a rank runs ahead
 *   calls.c      what of each call is compared
 *   call_text.c  a call as text
 *   rounds.c     comparisons that can be waited for: they end only if all ranks agree
 *   watchdog.c   a thread that sends and handles notices
 *   detector.c   on that thread: finds the first difference, and ranks that keep others waiting
 *
 * A job of one rank, or a dry run, has no call log, and all of this then does nothing. Unless a
 * comment says otherwise, only the program's thread calls it. */
#pragma once

#include "runtime/handles/handles.h"

struct call_log;

/* Called in this order, around the opening and closing of the network. A barrier must come
 * before call_log_stop. */
struct call_log *call_log_create(tsr_runtime *rt, struct network_listener *listener);
tsr_status call_log_start(struct call_log *call_log, struct error *error);
void call_log_stop(struct call_log *call_log);
void call_log_free(struct call_log *call_log);

/* ---- Noting calls ----
 *
 * A call is noted once it is known to be sound, and before it changes anything or makes a message.
 * Its line is rt->site. Noting blocks if this rank is far ahead of another. Calls that only look up
 * a handle are not noted, since its use will be. */

/* `call` is a literal, such as "tsr_wait". `name`, which may be NULL, is only shown. */
void call_log_call(tsr_runtime *rt, const char *call, const char *name, uint64_t key);

/* A call on a region or a partition, with `ranks` or NULL. `key` covers whatever else it says. */
void call_log_use(tsr_runtime *rt, const char *call, tsr_target target, const tsr_list *ranks,
                  uint64_t key);
uint64_t call_log_key_of(tsr_target target); /* for a second target */

/* Logs tsr_init, with the callbacks that the mapper has. Two mappers of one name may differ in
 * these. */
void call_log_init(tsr_runtime *rt);
void call_log_new_mesh(tsr_runtime *rt, const tsr_mesh *draft);
void call_log_new_task(tsr_runtime *rt, const tsr_task *task, uint64_t key);
void call_log_end_family(tsr_runtime *rt, const struct task_family *family);
void call_log_new_region(tsr_runtime *rt, tsr_region *region);
void call_log_forget_region(tsr_runtime *rt, const struct root *root);
void call_log_forget_all(tsr_runtime *rt); /* the regions and tasks that are left at the end */
void call_log_partition(tsr_runtime *rt, const char *call, tsr_region *region,
                        const tsr_partition *draft, uint64_t key);

/* The first returns the call's key. The second notes a call with such a key again, or returns false
 * if what is shown of it has to be made anew. */
uint64_t call_log_write(tsr_runtime *rt, const char *call, tsr_region *region,
                        const tsr_write_desc *desc);
bool call_log_repeat(struct call_log *call_log, uint64_t key);

/* Blocks until every rank is known to have been refused too. */
void call_log_refusal(tsr_runtime *rt, tsr_site site, const struct error *error);

/* This is on the hot path, so the caller tests rt->call_log. See launch/key.h for the key. */
void call_log_launch(struct call_log *call_log, const tsr_launch_desc *desc, bool is_index,
                     uint64_t key);

/* Until it is called with NULL, calls are shown under this literal's name. */
void call_log_alias(tsr_runtime *rt, const char *call);

/* Logs tsr_step_run. No launch is logged between these two. */
void call_log_begin_step(tsr_runtime *rt, uint64_t step, tsr_region *const *regions, size_t count,
                         const tsr_value *args);
void call_log_end_step(tsr_runtime *rt);

/* ---- Comparing ---- */

/* For a call that returns results to the program, once it is logged. Returns a ticket for a
 * comparison of the calls so far. If those calls only repeated earlier ones, and NCCL is not in
 * use, the digests on messages are proof enough, and no new comparison starts. Every rank must
 * call this; any rank may then wait for the ticket. */
uint64_t call_log_start_comparison(tsr_runtime *rt);
void call_log_await(tsr_runtime *rt, uint64_t ticket);

/* Blocks until every rank has made the same calls so far, but not for launched work. */
void call_log_compare(tsr_runtime *rt);

/* ---- On any thread ---- */

bool call_log_is_comparing(const struct node *node); /* a node that waits for a comparison */

/* As in: tsr_wait at heat.c:30. */
void call_log_describe_last_call(struct call_log *call_log, char *text, size_t size);
