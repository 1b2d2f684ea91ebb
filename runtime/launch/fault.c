/* Names the task whose kernel has faulted, or those among which it is. */
#include "runtime/launch/node.h"

#include <stdio.h>

enum { MOST_NAMED = 16, NAME_TEXT = 2 * TSR_MAX_NAME };

struct lineup {
    int count; /* one more than are named, if there are others */
    char names[MOST_NAMED][NAME_TEXT];
};

/* A loop has the same point of the same launch in flight many times. */
static void line_up(struct lineup *lineup, const struct task_node *node) {
    char name[NAME_TEXT];
    task_node_name(node, 0, name, sizeof name);
    for (int n = 0; n < lineup->count; n++)
        if (!strcmp(lineup->names[n], name)) return;
    if (lineup->count < MOST_NAMED) memcpy(lineup->names[lineup->count], name, sizeof name);
    lineup->count++;
}

void word_kernel_fault(void *runtime, const struct node *const *suspects, size_t count,
                       struct error *error) {
    const tsr_runtime *rt = runtime;
    struct lineup lineup = {0};
    for (size_t s = 0; s < count && lineup.count <= MOST_NAMED; s++)
        if (suspects[s]->run == task_node_run)
            line_up(&lineup, (const struct task_node *)suspects[s]);

    if (lineup.count == 0) {
        error_prefix(error, "a kernel that is no task's faulted on rank %d: ", rt->rank);
        return;
    }
    if (lineup.count == 1) {
        error_prefix(error, "a kernel faulted on rank %d, in %s: ", rt->rank, lineup.names[0]);
        return;
    }
    error_prefix(error, "a kernel faulted on rank %d: ", rt->rank);
    for (int n = 0; n < lineup.count; n++) {
        size_t used = strlen(error->text);
        snprintf(error->text + used, sizeof error->text - used, "%s%s",
                 n ? "; " : ". TSR_CHECK=1 would show which of these it was in: ",
                 n < MOST_NAMED ? lineup.names[n] : "and others");
    }
}
