/* Names the task whose kernel has faulted, or lists the candidates. */
#include "runtime/nodes/node.h"

enum { MOST_LAUNCHES = 8, MOST_POINTS = 8 };

/* The distinct suspects: a loop has the same point of the same launch in flight many times. A
 * count is one above its limit if there are more than can be named. */
struct lineup {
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

static void line_up(struct lineup *lineup, const struct task_node *node) {
    const tsr_task *task = node->variant->task;
    struct suspected_launch *launch = lineup->launches;
    const struct suspected_launch *end = launch + min64(lineup->count, MOST_LAUNCHES);
    while (launch < end && (launch->task != task || launch->site.file != node->site.file ||
                            launch->site.line != node->site.line))
        launch++;
    if (launch == end) lineup->count = (int)(launch - lineup->launches) + 1;
    if (launch == lineup->launches + MOST_LAUNCHES) return;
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

void word_kernel_fault(void *runtime, const struct node *const *suspects, size_t count,
                       struct error *error) {
    const tsr_runtime *rt = runtime;
    struct lineup lineup = {0};
    for (size_t s = 0; s < count; s++)
        line_up(&lineup, (const struct task_node *)suspects[s]);

    if (lineup.count == 0) {
        error_prefix(error, "a kernel that is no task's faulted on rank %d: ", rt->rank);
    } else if (lineup.count == 1 && lineup.launches->count == 1) {
        struct error culprit = {0};
        add_launch(&culprit, lineup.launches);
        error_prefix(error, "a kernel faulted on rank %d, in %s: ", rt->rank, culprit.text);
    } else {
        error_prefix(error, "a kernel faulted on rank %d: ", rt->rank);
        error_append(error, ". TSR_CHECK=1 would show which of these it was in: ");
        for (int l = 0; l < lineup.count && l < MOST_LAUNCHES; l++) {
            if (l) error_append(error, "; ");
            add_launch(error, &lineup.launches[l]);
        }
        if (lineup.count > MOST_LAUNCHES) error_append(error, "; and others");
    }
}
