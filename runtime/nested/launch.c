/* tsr_call_launch and tsr_call_wait.
 *
 * A launch is first described on the stack. If nothing is in its way and other workers have enough
 * to do, it runs at once from there, and allocates nothing. Otherwise it is copied and submitted.
 * It is compared only with unfinished siblings, and the parent waits if there are many. */
#include "runtime/call/copies.h"
#include "runtime/context/values.h"
#include "runtime/nested/nested.h"

#include <stdio.h>

enum { UNFINISHED_A_WORKER = 16, MOST_UNFINISHED = 512, MOST_ARGS = 1 << 30 };

/* Only a parent with more children than this has them timed, so divide and conquer does not. */
enum { UNTIMED_CHILDREN = 16 };

bool launch_refuse(const struct child_launch *launch, tsr_call *call, const char *format, ...) {
    char problem[ERROR_TEXT];
    va_list args;
    va_start(args, format);
    vsnprintf(problem, sizeof problem, format, args);
    va_end(args);
    tsr_call_fail(call, "it launches task \"%s\"%s %s", launch->choice.variant->task->name,
                  site_text(launch->site).text, problem);
    return false;
}

/* ---- The task and its variant ---- */

/* A task that was destroyed after the parent was launched is kept until the parent has ended. */
static bool was_destroyed_before(const tsr_task *task, const struct node *parent) {
    node_id from = atomic_load(&task->destroyed_from);
    return !task->variants || (from && parent->age && (int32_t)(parent->age - (uint32_t)from) >= 0);
}

static bool read_task(struct child_launch *launch, tsr_call *call, const tsr_child_desc *desc) {
    const tsr_task *own = call->node->variant->task;
    launch->choice =
        current_choice ? *current_choice : (struct choice){call->node->variant, 0, NULL};
    launch->function = desc->function ?: launch->choice.variant->body;
    const tsr_task *task = handle_from_program(desc->task);
    if (task && task != own) {
        bool is_foreign = task->handle.rt != own->handle.rt;
        if (is_foreign || was_destroyed_before(task, &call->node->node)) {
            tsr_call_fail(call, "it launches a task %s%s",
                          is_foreign ? "of another runtime" : "that has been destroyed",
                          site_text(launch->site).text);
            return false;
        }
        launch->choice = (struct choice){task->variants, 0, NULL};
        launch->function = NULL;
    }
    if (desc->task && desc->function)
        return launch_refuse(launch, call, "with both .task and .function");
    if (launch->choice.variant->task->effects && !desc->function)
        return launch_refuse(launch, call, "which has .effects, and so cannot be a child");
    if (launch->choice.variant->task->never_inline && !own->never_inline)
        return launch_refuse(launch, call, "which has .never_inline, so its parent needs that too");
    if (launch->depth > TSR_MAX_DEPTH)
        return launch_refuse(launch, call, "more than %d generations deep", TSR_MAX_DEPTH);
    return true;
}

static bool accepts_part(const struct variant *variant, const struct child_launch *launch,
                         const struct part *part) {
    const tsr_view *view = &part->view;
    const struct access_layout *wanted = variant_layout(variant, part->operand.access);
    if (part->operand.op && part->operand.overwrites && !variant->overwrites) return false;
    if (!view->data) return true;
    bool is_interleaved = view_is_strided(view) &&
                          view->stride[view->order == TSR_ROW_MAJOR ? view->dims - 1 : 0] > 1;
    if (is_interleaved != (wanted && wanted->interleaved)) return false;
    if (!wanted) return view->order == TSR_ROW_MAJOR;

    /* Of interleaved fields, only the first is aligned. */
    if (is_interleaved && part > launch->parts && part[-1].operand.access == part->operand.access)
        return true;
    const tsr_coords *grid = &launch->domain.grid;
    for (int p = 0; p < (part->is_cut ? launch->count : 1); p++) {
        struct box block = part->is_cut ? part_block(part, grid, p) : part->box;
        if (!box_empty(&block) && !layout_accepts(&wanted->layout, view, &block,
                                                  LAYOUT_MOST_ALIGNMENT, (uintptr_t)view->data))
            return false;
    }
    return true;
}

static bool choose_gpu_variant(struct child_launch *launch) {
    const tsr_task *task = launch->choice.variant->task;
    if (task->default_variant < 0) return false;
    const struct variant *variant = &task->variants[task->default_variant];
    if (variant_place(variant) != PLACE_GPU) return false;
    for (const struct part *part = launch->parts; part < launch->parts + launch->part_count; part++)
        if (part->operand.column || !part_is_plain(part) ||
            variant_layout(variant, part->operand.access) || !accepts_part(variant, launch, part))
            return false;
    launch->choice.variant = variant;
    launch->visits_gpu = launch->is_serial = true;
    return true;
}

static bool choose_variant(struct child_launch *launch, tsr_call *call) {
    const tsr_task *task = launch->choice.variant->task;
    enum place place = variant_place(call->node->variant);
    if (place == PLACE_HOST && launch->may_visit_gpu && choose_gpu_variant(launch)) return true;
    bool has_processor = false;
    for (int v = 0; v < task->variant_count; v++) {
        const struct variant *variant = &task->variants[v];
        bool accepts = variant->info.usable && variant_place(variant) == place;
        has_processor |= accepts;
        for (int p = 0; accepts && p < launch->part_count; p++)
            accepts = accepts_part(variant, launch, &launch->parts[p]);
        if (!accepts) continue;
        launch->choice.variant = variant;
        return true;
    }
    if (has_processor)
        return launch_refuse(launch, call,
                             "which has no variant that accepts these views' layouts");
    return launch_refuse(launch, call, "which has no variant for the %s that it runs on%s",
                         place == PLACE_GPU ? "GPU" : "CPU",
                         place == PLACE_GPU || launch->may_visit_gpu ? ""
                                                                     : "; see .launches_on_gpu");
}

/* A variant states layouts by the numbers of its own accesses, which a child may have in another
 * order than its parent. A `.function` states none, and keeps those that the parent had. */
static bool apply_layouts(struct child_launch *launch, tsr_call *call) {
    const struct variant *variant = launch->choice.variant;
    for (struct part *part = launch->parts; part < launch->parts + launch->part_count; part++) {
        part->has_layout = variant->layout_count && variant_layout(variant, part->operand.access);
        if (launch->function && variant->layout_count && !launch->inherits &&
            !accepts_part(variant, launch, part))
            return launch_refuse(launch, call,
                                 "whose variant does not accept these views' layouts");
    }
    return true;
}

/* The parent's signature says nothing of its children. A failure in a capture only makes the parent
 * run outside command graphs. */
static bool check_capture(const struct child_launch *launch, tsr_call *call) {
    const struct variant *own = current_choice ? current_choice->variant : call->node->variant;
    const struct variant *variant = launch->choice.variant;
    if (launch->function || !graph_is_capturing() ||
        !(variant->never_replay || variant->has_rivals || !variant->code != !own->code))
        return true;
    return launch_refuse(launch, call, "which cannot be captured");
}

static bool read_sizes(struct child_launch *launch, tsr_call *call, const tsr_child_desc *desc) {
    const tsr_coords *grid = &desc->grid;
    if ((unsigned)grid->count > TSR_MAX_AXES)
        return launch_refuse(launch, call, "on a grid of more than %d axes", TSR_MAX_AXES);
    int64_t count = !grid->count ? 1 : grid_is_empty(grid) ? 0 : grid_size(grid);
    if (count < 0)
        return launch_refuse(launch, call, "on grid %s, which is negative or has over %d points",
                             coords_text(grid).text, MAX_POINTS);
    launch->count = (int)count;
    launch->domain = (struct launch_domain){.grid = *grid};

    if (desc->args.size > MOST_ARGS || (desc->args.size && !desc->args.data))
        return launch_refuse(launch, call, "with .args that are NULL, or longer than 1 GiB");
    launch->args = desc->args.size ? desc->args.data : NULL;
    launch->args_size = (uint32_t)desc->args.size;
    if (desc->inherit && desc->access.count)
        return launch_refuse(launch, call, "with both .inherit and .access");
    const char *problem = desc->access.count > TSR_MAX_ACCESSES
                              ? "is too long"
                              : list_problem(&desc->access, sizeof(tsr_part));
    return !problem || launch_refuse(launch, call, "with an .access list that %s", problem);
}

/* ---- Running or submitting ---- */

/* Decides how reductions run. Buffers let them run side by side, but the order in which buffers are
 * folded depends on timing. Single children that do less work than their buffers would cost get
 * none. */
static bool plan_reductions(struct child_launch *launch, tsr_call *call, bool is_concurrent) {
    bool is_reproducible = runtime_of_call(call)->settings.reproducible || launch->is_replicated;
    bool is_short =
        launch->count == 1 && call->children &&
        atomic_load_explicit(&call->children->ns_beyond_buffers, memory_order_relaxed) < 0;
    for (struct part *part = launch->parts; part < launch->parts + launch->part_count; part++) {
        if (!part->operand.op || part->operand.overwrites || !part->view.data) continue;
        bool allows_buffer = part_is_plain(part) && !part->has_layout;
        if (part->is_buffered && !allows_buffer)
            return launch_refuse(launch, call,
                                 "to find a minimum or maximum in region \"%s\", which it may "
                                 "write; that needs the default layout",
                                 part->operand.info->region_name);
        if (!is_concurrent || (part->is_disjoint && launch->count > 1)) continue;
        part->is_buffered |= allows_buffer && !is_reproducible && !is_short && !launch->is_serial;
        launch->is_serial |= !part->is_buffered;
    }
    return true;
}

static bool parts_interfere(const struct part *a, const struct part *b, bool may_commute) {
    if (a->storage != b->storage || !box_overlaps(&a->hull, &b->hull)) return false;
    if (may_commute && a->is_buffered && b->is_buffered) return a->operand.op != b->operand.op;
    return operand_is_written(&a->operand) || operand_is_written(&b->operand);
}

/* A visit to the GPU overwrites what it reduces into, even if it uses a buffer there. */
static bool launches_interfere(const struct child_launch *a, const struct child_launch *b) {
    bool may_commute = !a->visits_gpu && !b->visits_gpu;
    for (int i = 0; i < a->part_count; i++)
        for (int j = 0; j < b->part_count; j++)
            if (parts_interfere(&a->parts[i], &b->parts[j], may_commute)) return true;
    return false;
}

/* Lists the unfinished siblings that the launch must follow, and frees those that have ended. With
 * no list, it stops at the first. */
static int find_earlier(struct children *children, const struct child_launch *launch,
                        struct child **earlier) {
    int count = 0;
    for (struct child_entry **link = &children->newest; *link;) {
        struct child_launch *sibling = (struct child_launch *)*link;
        if (child_has_ended(&sibling->entry.child)) {
            *link = sibling->entry.older;
            free(sibling);
            continue;
        }
        link = &sibling->entry.older;
        if (!launches_interfere(launch, sibling)) continue;
        if (!earlier) return 1;
        earlier[count++] = &sibling->entry.child;
    }
    return count;
}

__attribute__((noinline)) static void submit(const struct child_launch *draft, tsr_call *call) {
    struct children *children = call->children ?: call_open_children(call, draft->outer);
    int most =
        (int)min64((int64_t)runtime_of_call(call)->workers * UNFINISHED_A_WORKER, MOST_UNFINISHED);
    if (atomic_load(&children->group.unfinished) >= most)
        child_group_wait(&children->group, most / 2);
    struct child *earlier[MOST_UNFINISHED];
    int count = find_earlier(children, draft, earlier);

    size_t part_bytes = (size_t)draft->part_count * sizeof *draft->parts;
    size_t edges_at = sizeof *draft + part_bytes;
    size_t args_at =
        round_up(edges_at + (size_t)count * sizeof(struct child_edge), _Alignof(max_align_t));
    struct child_launch *launch = memory_resize(NULL, args_at + draft->args_size, 1);
    *launch = *draft;
    launch->entry = (struct child_entry){{.run = child_run_shared,
                                          .group = &children->group,
                                          .count = draft->is_serial ? 1 : draft->count},
                                         children->newest};
    launch->outer = &children->group;
    launch->parts = memcpy(launch + 1, draft->parts, part_bytes);
    if (draft->args) launch->args = memcpy((char *)launch + args_at, draft->args, draft->args_size);
    children->newest = &launch->entry;
    children->submitted += children->submitted <= UNTIMED_CHILDREN;
    child_submit(&launch->entry.child, earlier, (struct child_edge *)((char *)launch + edges_at),
                 count);
}

static void run_at_once(struct child_launch *launch, tsr_call *call) {
    void *aligned = (uintptr_t)launch->args % _Alignof(max_align_t)
                        ? memory_clone(launch->args, launch->args_size)
                        : NULL;
    if (aligned) launch->args = aligned;
    if (call->children) launch->outer = &call->children->group;
    call_adopt_failure(call, child_run_all(launch, call->mover, call->children));
    if (aligned) free(aligned);
}

/* A stream orders a GPU's children. TSR_CHECK runs them in turn so that a child that strays outside
 * its part cannot race with another. */
static bool may_submit(const tsr_call *call) {
    const tsr_runtime *rt = runtime_of_call(call);
    return rt->workers > 1 && queue_is_host(call->mover.queue) && !rt->settings.check;
}

static bool is_worth_submitting(const tsr_call *call) {
    return !(call->children &&
             atomic_load_explicit(&call->children->are_tiny, memory_order_relaxed)) &&
           children_are_wanted(runtime_of_call(call)->graph);
}

static void start(struct child_launch *launch, tsr_call *call) {
    struct children *children = call->children;
    bool is_submitted = may_submit(call) && (launch->count > 1 || is_worth_submitting(call) ||
                                             (children && find_earlier(children, launch, NULL)));
    launch->is_timed = children && children->submitted > UNTIMED_CHILDREN;
    if (!plan_reductions(launch, call, is_submitted)) return;
    if (is_submitted)
        submit(launch, call);
    else
        run_at_once(launch, call);
}

static void launch_child(tsr_call *call, const tsr_child_desc *desc) {
    const struct child_launch *own = call->launch;
    struct child_launch launch; /* an initialiser would clear it with a slow string instruction */
    launch.parent_name = call->node->variant->task->name;
    launch.outer = own ? own->outer : NULL;
    launch.depth = own ? own->depth + 1 : 1;
    launch.root_node = call->node->node.age;
    launch.site = desc->header.site;
    launch.inherits = desc->inherit;
    launch.is_serial = launch.visits_gpu = false;
    launch.is_replicated = call->node->untuned;
    launch.may_visit_gpu = own ? own->may_visit_gpu : call->node->variant->task->launches_on_gpu;
    if (!read_task(&launch, call, desc) || !read_sizes(&launch, call, desc) || !launch.count)
        return;

    int widest = call->node->operand_count - call->node->access_count + 1; /* fields of an access */
    int64_t most = desc->inherit ? call->node->operand_count
                                 : min64((int64_t)desc->access.count * widest, TSR_MAX_ACCESSES);
    launch.parts = STACK_ARRAY(struct part, most);
    if (parts_read(&launch, call, desc) && (launch.function || choose_variant(&launch, call)) &&
        (desc->function || apply_layouts(&launch, call)) && check_capture(&launch, call))
        start(&launch, call);
}

static bool may_go_on(tsr_call *call) {
    if (call != current_call)
        tsr_call_fail(call, "it launches or waits on another thread, or from within a child");
    return !call->failure && !(call->children && atomic_load(&call->children->failure)) &&
           !graph_failed(runtime_of_call(call)->graph);
}

tsr_status(tsr_call_launch)(tsr_call *call, const tsr_child_desc *given) {
    if (!may_go_on(call)) return TSR_ERROR_TASK;
    if (!given || given->header.size < sizeof given->header)
        return tsr_call_fail(call, "its launch's descriptor is NULL, or its header has no size");
    tsr_child_desc desc;
    if (given->header.size != sizeof desc) {
        if (has_later_keyword(given, given->header.size, sizeof desc))
            return tsr_call_fail(call, "its launch%s uses a keyword that Tessera %s does not have",
                                 site_text(given->header.site).text, TESSERA_VERSION);
        list_item(&(tsr_list){given, 1, given->header.size}, 0, &desc, sizeof desc);
        given = &desc;
    }
    launch_child(call, given);
    return call->failure ? TSR_ERROR_TASK : TSR_OK;
}

tsr_status tsr_call_wait(tsr_call *call) {
    if (call == current_call && call->children) call_await_children(call);
    return may_go_on(call) ? TSR_OK : TSR_ERROR_TASK;
}
