/* Names the task whose kernel has faulted, or lists the candidates. */
#include "runtime/nodes/node.h"

enum { MOST_LAUNCHES = 8, MOST_POINTS = 8 };

/* The distinct suspects: a loop has the same point of the same launch in flight many times. A
 * count is one above its limit if there are more than can be named. */
struct suspect_list {
    int count;
    struct suspected_launch {
        const tsr_task *task;
        tsr_site site;
        int count;
        struct short_text points[MOST_POINTS];
    } launches[MOST_LAUNCHES];
};

static void add_point(struct suspected_launch *launch, const struct task_node *node) {
    tsr_coords point = node->domain ? grid_point(&node->domain->grid, *node->points) : TSR_POINT(0);
    struct short_text text = coords_text(&point);
    if (launch->count > MOST_POINTS) return;
    for (int p = 0; p < launch->count; p++)
        if (!strcmp(launch->points[p].text, text.text)) return;
    if (launch->count < MOST_POINTS) launch->points[launch->count] = text;
    launch->count++;
}

static void add_suspect(struct suspect_list *suspect_list, const struct task_node *node) {
    const tsr_task *task = node->variant->task;
    struct suspected_launch *launch = suspect_list->launches;
    const struct suspected_launch *end = launch + min64(suspect_list->count, MOST_LAUNCHES);
    while (launch < end && (launch->task != task || launch->site.file != node->site.file ||
                            launch->site.line != node->site.line))
        launch++;
    if (launch == end) suspect_list->count = (int)(launch - suspect_list->launches) + 1;
    if (launch == suspect_list->launches + MOST_LAUNCHES) return;
    launch->task = task;
    launch->site = node->site;
    add_point(launch, node);
}

static void add_launch(struct error *error, const struct suspected_launch *launch) {
    error_append(error, "task \"%s\" at point%s ", launch->task->name, plural(launch->count));
    for (int p = 0; p < launch->count; p++)
        error_append(error, "%s%s", p ? ", " : "",
                     p < MOST_POINTS ? launch->points[p].text : "and others");
    error_append(error, ", launched%s", site_text(launch->site).text);
}

void describe_kernel_fault(void *runtime, const struct node *const *suspects, size_t count,
                           struct error *error) {
    const tsr_runtime *rt = runtime;
    struct suspect_list suspect_list = {0};
    for (size_t s = 0; s < count; s++)
        add_suspect(&suspect_list, (const struct task_node *)suspects[s]);

    if (suspect_list.count == 0) {
        error_prefix(error, "a kernel that is no task's faulted on rank %d: ", rt->rank);
    } else if (suspect_list.count == 1 && suspect_list.launches->count == 1) {
        struct error culprit = {0};
        add_launch(&culprit, suspect_list.launches);
        error_prefix(error, "a kernel faulted on rank %d, in %s: ", rt->rank, culprit.text);
    } else {
        error_prefix(error, "a kernel faulted on rank %d: ", rt->rank);
        error_append(error, ". TSR_CHECK=1 would show which of these it was in: ");
        for (int l = 0; l < suspect_list.count && l < MOST_LAUNCHES; l++) {
            if (l) error_append(error, "; ");
            add_launch(error, &suspect_list.launches[l]);
        }
        if (suspect_list.count > MOST_LAUNCHES) error_append(error, "; and others");
    }
}
