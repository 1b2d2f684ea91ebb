/* Each rank writes its records to a file, its "part", in a folder beside the trace. At the end
 * the ranks send their parts to rank 0 in turn, so hosts need no shared file system. If the job
 * fails, the parts stay for salvage.c. */
#include "runtime/profile/profile.h"

#include "base/nvtx.h"
#include "runtime/nodes/node.h"
#include "runtime/profile/trace.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LEAST_PART = 64 << 10 };

/* What rank 0 tells the others. */
struct setup {
    int64_t job, origin, size;
    char path[PATH_MAX];
};

struct profile {
    char *path, *folder, *part;
};

/* ---- Clocks ----
 *
 * The ranks of a host have one clock. The first of them asks rank 0 the time, and believes the
 * answer that came back soonest. */

enum { QUESTIONS = 24 };

static struct clock_offset ask(struct exchange *exchange) {
    struct clock_offset best = {.error = INT64_MAX};
    for (int question = 0; question < QUESTIONS; question++) {
        int64_t theirs = 0, asked = clock_ns();
        exchange_bytes(exchange, STEP_SEND, 0, NULL, 0);
        exchange_bytes(exchange, STEP_RECEIVE, 0, &theirs, sizeof theirs);
        int64_t half = (clock_ns() - asked) / 2;
        if (half < best.error)
            best = (struct clock_offset){asked + half, theirs - asked - half, half};
    }
    return best;
}

static void answer(struct exchange *exchange, int peer) {
    for (int question = 0; question < QUESTIONS; question++) {
        exchange_bytes(exchange, STEP_RECEIVE, peer, NULL, 0);
        int64_t now = clock_ns();
        exchange_bytes(exchange, STEP_SEND, peer, &now, sizeof now);
    }
}

/* Blocks until every rank has called it. */
static tsr_status clocks_compare(tsr_runtime *rt, struct clock_offset *fix, struct error *error) {
    const tsr_rank_info *const *ranks = rt->machine->ranks;
    *fix = (struct clock_offset){.at = clock_ns()};
    if (rt->machine->host_count == 1) return TSR_OK;

    int first_here = 0;
    for (int rank = 1, next_host = 1; rank < rt->rank_count; rank++) {
        if (ranks[rank]->host != next_host) continue;
        if (next_host++ == ranks[rt->rank]->host) first_here = rank;
        if (rt->rank == 0) answer(&rt->data->exchange, rank);
        if (rt->rank == rank) *fix = ask(&rt->data->exchange);
    }
    struct job_part *parts = job_all_gather(rt->job, fix, sizeof *fix, error);
    if (!parts) return error->status;
    memcpy(fix, parts[first_here].data, sizeof *fix);
    free(parts);
    return TSR_OK;
}

/* ---- The profile ---- */

void profile_open(tsr_runtime *rt) {
    if (!rt->dry && (rt->profiles || nvtx_is_wanted())) rt->recorder = recorder_open(&rt->site);
}

static tsr_status share_setup(tsr_runtime *rt, struct setup *setup, struct error *error) {
    if (rt->rank == 0) {
        struct timespec day;
        clock_gettime(CLOCK_REALTIME, &day);
        *setup = (struct setup){day.tv_sec * 1000000000 + day.tv_nsec, clock_ns(),
                                rt->settings.profile_size, ""};
        snprintf(setup->path, sizeof setup->path, "%s", rt->settings.profile);
    }
    struct job_part *parts = job_all_gather(rt->job, setup, rt->rank ? 0 : sizeof *setup, error);
    if (!parts) return error->status;
    memcpy(setup, parts[0].data, sizeof *setup);
    free(parts);
    return TSR_OK;
}

static struct profile *name_files(const char *path, int rank) {
    struct profile *profile = NEW(struct profile);
    profile->path = memory_string(path);
    profile->folder = memory_format("%s" PARTS_SUFFIX, profile->path);
    profile->part = memory_format("%s/%d", profile->folder, rank);
    return profile;
}

tsr_status profile_start(tsr_runtime *rt, struct error *error) {
    if (!rt->recorder || !rt->profiles) return TSR_OK;
    struct part_head head = {PART_MAGIC, .rank = rt->rank, .rank_count = rt->rank_count,
                             .workers = rt->workers};
    struct setup setup = {0};
    if (clocks_compare(rt, &head.first, error) || share_setup(rt, &setup, error))
        return error->status;
    const struct job_info *job = job_describe(rt->job);
    head.is_crowded = job->oversubscribed || rt->workers > job->cores;
    head.job = setup.job;
    head.origin = setup.origin;
    gethostname(head.host, sizeof head.host - 1);
    snprintf(head.program, sizeof head.program, "%s", program_invocation_short_name);
    if (rt->gpu) snprintf(head.gpu, sizeof head.gpu, "%s", rt->gpu->info.name);

    rt->profile = name_files(setup.path, rt->rank);
    if (mkdir(rt->profile->folder, 0777) && errno != EEXIST)
        return error_set(error, TSR_ERROR_FILE, "cannot make \"%s\" on %s for TSR_PROFILE: %s",
                         rt->profile->folder, head.host, strerror(errno));
    size_t size = (size_t)max64(setup.size / rt->rank_count, LEAST_PART);
    return recorder_start(rt->recorder, rt->profile->part, &head, size, error);
}

static void send_part(tsr_runtime *rt, void *part, size_t size) {
    exchange_bytes(&rt->data->exchange, STEP_RECEIVE, 0, NULL,
                   0); /* so that they come one at a time */
    exchange_bytes(&rt->data->exchange, STEP_SEND, 0, &size, sizeof size);
    exchange_bytes(&rt->data->exchange, STEP_SEND, 0, part, size);
}

static void add_part_of(tsr_runtime *rt, int rank, struct trace *trace) {
    size_t size = 0;
    exchange_bytes(&rt->data->exchange, STEP_SEND, rank, NULL, 0);
    exchange_bytes(&rt->data->exchange, STEP_RECEIVE, rank, &size, sizeof size);
    void *part = memory_zeroed(1, size);
    exchange_bytes(&rt->data->exchange, STEP_RECEIVE, rank, part, size);
    trace_add(trace, part, size);
    free(part);
}

tsr_status profile_finish(tsr_runtime *rt, struct error *error) {
    const struct profile *profile = rt->profile;
    if (!profile) return TSR_OK;
    struct part_head *part;
    size_t size = recorder_stop(rt->recorder, &part);
    if (clocks_compare(rt, &part->last, error)) return error->status;

    int code = 0;
    if (rt->rank == 0) {
        struct trace trace;
        trace_open(&trace, profile->path, part, "");
        trace_add(&trace, part, size);
        for (int rank = 1; rank < rt->rank_count; rank++)
            add_part_of(rt, rank, &trace);
        code = trace_close(&trace);
        part->has_failed = code != 0;
    } else {
        send_part(rt, part, size);
    }
    struct job_part *codes = job_all_gather(rt->job, &code, sizeof code, error);
    if (!codes) return error->status;
    memcpy(&code, codes[0].data, sizeof code);
    free(codes);
    if (code)
        return rt->rank ? TSR_OK
                        : error_set(error, TSR_ERROR_FILE,
                                    "cannot write TSR_PROFILE to \"%s\": %s; its parts are kept",
                                    profile->path, strerror(code));
    parts_remove(profile->folder);
    return TSR_OK;
}

void profile_close(tsr_runtime *rt) {
    recorder_close(rt->recorder);
    if (!rt->profile) return;
    free(rt->profile->path);
    free(rt->profile->folder);
    free(rt->profile->part);
    free(rt->profile);
}

struct profiled_launch profile_launch_begin(tsr_runtime *rt, const tsr_launch_desc *desc) {
    if (current_call || !desc || desc->header.size < offsetof(tsr_launch_desc, args) ||
        !handle_usable(rt, handle_from_program(desc->task)))
        return (struct profiled_launch){0};
    const struct label *label = ((const tsr_task *)handle_address(desc->task))->label;
    struct record record = {.kind = RECORD_LAUNCH, .node = (uint32_t)node_current(rt->graph)};
    record.end_node = UINT32_MAX;
    if (desc->header.size >= offsetof(tsr_launch_desc, flops) + sizeof desc->flops)
        record.flops = desc->flops;
    recorder_site(rt->recorder, desc->header.site, &record);
    return (struct profiled_launch){label, interval_begin(label, record)};
}

void profile_launch_end(tsr_runtime *rt, struct profiled_launch launch) {
    if (!launch.label) return;
    if (launch.interval.record)
        launch.interval.record->end_node = (uint32_t)node_current(rt->graph);
    interval_end(launch.label, launch.interval);
}

struct label *profile_describe(const struct node *node, struct record *record) {
    if (node->run != task_node_run)
        return move_describe(node, record) ?: exchange_describe(node, record);
    const struct task_node *task = (const struct task_node *)node;
    *record = task_node_record(task, 0, task->count);
    return task->label;
}
