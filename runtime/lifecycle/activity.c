/* Reports what this rank is doing, in the program's own names and source lines.
 *
 * Tasks pay nothing for this. The reporting thread follows a worker's `current_call` while the
 * worker may be changing it. It therefore reads through `peek`, which cannot fault, and keeps
 * the result only if the call is still the same afterwards. */
#include "runtime/lifecycle/lifecycle.h"

enum { MOST_LINES = 8, MOST_PEERS = 8 };

/* Text that a signal's handler can build. */
struct writer {
    char *at, *last;
};

static void put(struct writer *out, const char *text) {
    for (; *text && out->at < out->last; text++)
        *out->at++ = *text;
    *out->at = '\0';
}

static void put_number(struct writer *out, int64_t number) {
    char digits[24] = "";
    char *first = digits + sizeof digits - 1;
    do
        *--first = (char)('0' + number % 10);
    while ((number /= 10) > 0);
    put(out, first);
}

static void put_site(struct writer *out, tsr_site site) {
    put(out, site.file ? site.file : "?");
    put(out, ":");
    put_number(out, site.line);
}

struct task_location {
    const char *task;
    tsr_coords point;
    tsr_site site;
};

static void put_task(struct writer *out, const struct task_location *seen) {
    put(out, "task \"");
    put(out, seen->task);
    put(out, "\" at point (");
    for (int a = 0; a == 0 || a < seen->point.count; a++) {
        put(out, a ? ", " : "");
        put_number(out, seen->point.at[a]);
    }
    put(out, "), launched at ");
    put_site(out, seen->site);
}

static struct task_location location_of(const struct task_node *node, int at) {
    tsr_coords point =
        node->domain ? grid_point(&node->domain->grid, node->points[at]) : (tsr_coords){0};
    return (struct task_location){node->variant->task->name, point, node->site};
}

static void name_task(void *runtime, char *text, size_t size) {
    (void)runtime;
    if (!current_call) return;
    struct task_location seen = location_of(current_call->node, current_call->at);
    put_task(&(struct writer){text, text + size - 1}, &seen);
}

/* ---- Other threads' tasks ---- */

/* A task's location, with copies of the strings that it points to. */
struct location_copy {
    struct task_location seen;
    char task[TSR_MAX_NAME + 1], file[512];
};

/* A byte at a time, since the text may end where its page does. */
static bool peek_text(char *to, const char *from, size_t size) {
    to[size - 1] = '\0';
    for (size_t i = 0; i < size - 1 && (!i || to[i - 1]); i++)
        if (!peek(to + i, from + i, 1)) return false;
    return true;
}

static bool peek_task(tsr_call *const *slot, struct location_copy *out) {
    const tsr_call *where = peek_call(slot);
    tsr_call call;
    struct task_node node;
    struct variant variant;
    tsr_task task;
    tsr_coords grid = {0};
    int index = 0;
    if (!where || !peek(&call, where, sizeof call) || !peek(&node, call.node, sizeof node) ||
        !peek(&variant, node.variant, sizeof variant) || !peek(&task, variant.task, sizeof task) ||
        !peek_text(out->task, task.name, sizeof out->task))
        return false;
    if (node.domain &&
        (!peek(&grid, (const char *)node.domain + offsetof(struct launch_domain, grid),
               sizeof grid) ||
         !peek(&index, node.points + call.at, sizeof index)))
        return false;
    bool has_file = peek_text(out->file, node.site.file, sizeof out->file);

    tsr_call again;
    if (peek_call(slot) != where || !peek(&again, where, sizeof again) || again.node != call.node ||
        (unsigned)grid.count > TSR_MAX_AXES || index < 0 || index >= grid_size(&grid))
        return false;
    out->seen = (struct task_location){
        out->task, grid_point(&grid, index), {has_file ? out->file : NULL, node.site.line}};
    return true;
}

struct activity {
    tsr_runtime *rt;
    struct writer out;
    int lines; /* that name tasks */
    int peers[MOST_PEERS], peer_count;
    bool has_more_peers, is_in_ccl;
};

static void add_task(struct activity *activity, const char *verb,
                     const struct task_location *seen) {
    if (activity->lines++ >= MOST_LINES) return;
    put(&activity->out, verb);
    put_task(&activity->out, seen);
}

static void add_thread_at(struct activity *activity, tsr_call *const *slot) {
    struct location_copy location_copy;
    if (peek_task(slot, &location_copy)) add_task(activity, "\nruns ", &location_copy.seen);
}

/* In the initial-exec TLS model, a variable has the same offset from every thread's descriptor. */
static void add_thread(void *activity, pthread_t thread) {
    uintptr_t slot = (uintptr_t)&current_call - (uintptr_t)pthread_self() + (uintptr_t)thread;
    add_thread_at(activity, (tsr_call *const *)slot); // NOLINT(performance-no-int-to-ptr)
}

/* ---- What the program waits for ---- */

static void add_peer(struct activity *activity, int peer) {
    for (int p = 0; p < activity->peer_count; p++)
        if (activity->peers[p] == peer) return;
    if (activity->peer_count < MOST_PEERS)
        activity->peers[activity->peer_count++] = peer;
    else
        activity->has_more_peers = true;
}

/* Only a job of several ranks has a call log. */
static void add_last_call(struct activity *activity) {
    char call[ERROR_TEXT] = "";
    if (activity->rt->call_log)
        call_log_describe_last_call(activity->rt->call_log, call, sizeof call);
    put(&activity->out, *call ? "; its last call was " : "");
    put(&activity->out, call);
}

static void add_wait(struct activity *activity) {
    tsr_runtime *rt = activity->rt;
    char call[ERROR_TEXT] = "";
    char site[ERROR_TEXT];
    put_site(&(struct writer){site, site + sizeof site - 1}, rt->site);
    if (rt->call_log) call_log_describe_last_call(rt->call_log, call, sizeof call);
    put(&activity->out, strstr(call, site) ? "waits in " : "waits at ");
    put(&activity->out, strstr(call, site) ? call : site);
}

static void add_node(void *context, const struct node *node) {
    struct activity *activity = context;
    if (!node) {
        add_wait(activity);
    } else if (node->kind == NODE_KERNEL && node->run == task_node_run) {
        struct task_location seen = location_of((const struct task_node *)node, 0);
        add_task(activity, "\nhas given the GPU ", &seen);
    } else if (node->kind == NODE_CCL) {
        activity->is_in_ccl = true;
    } else if (node_peer(node) >= 0) {
        add_peer(activity, node_peer(node));
    } else if (node_awaits_checkpoint(node)) {
        put(&activity->out, "\nwaits for a checkpoint to reach the disk");
    } else if (call_log_is_comparing(node)) {
        put(&activity->out, "\nwaits for the other ranks to get as far");
    }
}

static void describe(void *runtime, char *text, size_t size) {
    tsr_runtime *rt = runtime;
    struct activity activity = {rt, {text, text + size - 1}, .lines = 0};
    struct writer *out = &activity.out;
    if (!graph_inspect(rt->graph, add_node, &activity)) {
        put(out, peek_call(rt->program_call) ? "is running a task within a call"
                                             : "is not waiting in Tessera");
        add_last_call(&activity);
    }
    add_thread_at(&activity, rt->program_call);
    graph_each_thread(rt->graph, add_thread, &activity);
    if (activity.lines > MOST_LINES) {
        put(out, "\nand ");
        put_number(out, activity.lines - MOST_LINES);
        put(out, " more");
    }

    for (int p = 0; p < activity.peer_count; p++) {
        put(out, p ? ", rank " : "\nwaits for messages with rank ");
        put_number(out, activity.peers[p]);
    }
    put(out, activity.has_more_peers ? ", and others" : "");
    put(out, activity.is_in_ccl ? "\nwaits for a call of NCCL" : "");
}

void activity_open(tsr_runtime *rt) {
    rt->program_call = &current_call;
    job_set_inspector(rt->job, &(struct job_inspector){describe, name_task, rt});
}
