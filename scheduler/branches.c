/* Puts the commands of a command graph on its branches. A branch runs in order, so a command goes
 * to one whose commands it follows anyway, if there is such a branch. It then waits only for what
 * its branch and its other predecessors do not already imply. A chain thus stays a single line,
 * which the driver launches fastest. */
#include "scheduler/gpu_thread.h"

/* Prefers the branch that ends latest among those that add no dependence, which takes an empty
 * branch last. If all would add one, it takes the branch that ends earliest. */
static int choose_branch(const struct command_list *list, const struct clock *clock) {
    int best = -1, earliest = 0;
    for (int b = 0; b < BRANCHES; b++) {
        if (list->lengths[b] == clock->ended[b] &&
            (best < 0 || list->lengths[b] > list->lengths[best]))
            best = b;
        if (list->lengths[b] < list->lengths[earliest]) earliest = b;
    }
    return best < 0 ? earliest : best;
}

static void join_clock(struct clock *clock, const struct clock *other) {
    for (int b = 0; b < BRANCHES; b++)
        if (other->ended[b] > clock->ended[b]) clock->ended[b] = other->ended[b];
}

/* Whether the last command that the clock has on a branch precedes one that it has on another. */
static bool is_implied(const struct command_list *list, const struct clock *clock, int branch) {
    for (int b = 0; b < BRANCHES; b++)
        if (b != branch && clock->ended[b] &&
            list->clocks.at[clock->ended[b] - 1].ended[branch] == clock->ended[branch])
            return true;
    return false;
}

void command_list_add(struct command_list *list, struct node *node, enum command_kind kind,
                      uint8_t scratch_class, const int *after, size_t after_count, int first) {
    struct clock clock = {0};
    for (size_t a = 0; a < after_count; a++)
        if (after[a] >= first) join_clock(&clock, &list->clocks.at[after[a] - first]);
    struct graph_command command = {.kind = kind, .branch = choose_branch(list, &clock)};
    int *length = &list->lengths[command.branch];
    if (*length) join_clock(&clock, &list->clocks.at[*length - 1]);
    for (int b = 0; b < BRANCHES; b++)
        command.after[b] =
            b == command.branch || is_implied(list, &clock, b) ? -1 : clock.ended[b] - 1;

    VEC_PUSH(&list->commands, command);
    VEC_PUSH(&list->nodes, node);
    *length = clock.ended[command.branch] = (int)list->commands.count;
    VEC_PUSH(&list->clocks, clock);
    size_t *scratch = &list->scratch_of[command.branch];
    if (scratch_class && *scratch < (size_t)1 << scratch_class)
        *scratch = (size_t)1 << scratch_class;
}

void command_list_free(struct command_list *list) {
    VEC_FREE(&list->commands);
    VEC_FREE(&list->nodes);
    VEC_FREE(&list->clocks);
}
