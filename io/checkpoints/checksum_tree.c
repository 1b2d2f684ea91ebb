/* The messages by which ranks add up a checkpoint's checksums. */
#include "io/checkpoints/checksum_tree.h"

#include <semaphore.h>

struct blocking_message {
    struct message message;
    sem_t ended;
    struct error *error;
    tsr_status status;
};

static struct tree_link link_to(struct network *network, int peer, bool is_parent) {
    struct tree_link link = {.up = {.network = network, .peer = peer, .send = is_parent},
                             .down = {.network = network, .peer = peer, .send = !is_parent}};
    network_number(&link.up);
    network_number(&link.down);
    return link;
}

void checksum_tree_prepare(struct checksum_tree *tree, struct network *network,
                           const struct job_info *job) {
    *tree = (struct checksum_tree){.has_parent = job->rank > 0};
    for (int child = 2 * job->rank + 1; child < min64(2 * job->rank + 3, job->rank_count); child++)
        tree->links[tree->child_count++] = link_to(network, child, false);
    if (tree->has_parent)
        tree->links[tree->child_count] = link_to(network, (job->rank - 1) / 2, true);
}

static void on_done(struct message *message, const struct error *error) {
    struct blocking_message *blocking = (struct blocking_message *)message;
    if (error) *blocking->error = *error;
    if (error) blocking->status = error->status;
    sem_post(&blocking->ended);
}

static tsr_status post_and_wait(const struct message *numbered, void *data, size_t size,
                                struct error *error) {
    struct blocking_message blocking = {.message = *numbered, .error = error};
    blocking.message.data = data;
    blocking.message.size = size;
    blocking.message.done = on_done;
    sem_init(&blocking.ended, 0, 0);
    if (!network_post(&blocking.message))
        while (sem_wait(&blocking.ended) != 0) {
        }
    sem_destroy(&blocking.ended);
    return blocking.status;
}

tsr_status checksum_tree_reduce(struct checksum_tree *tree, uint32_t *sums, size_t count,
                                struct error *error) {
    uint32_t *theirs = NEW_ARRAY(uint32_t, count);
    tsr_status status = TSR_OK;
    for (int c = 0; c < tree->child_count && status == TSR_OK; c++) {
        status = post_and_wait(&tree->links[c].up, theirs, count * sizeof *sums, error);
        for (size_t t = 0; t < count; t++)
            sums[t] ^= theirs[t];
    }
    free(theirs);
    if (status != TSR_OK || !tree->has_parent) return status;
    return post_and_wait(&tree->links[tree->child_count].up, sums, count * sizeof *sums, error);
}

tsr_status checksum_tree_notify(struct checksum_tree *tree, struct error *error) {
    tsr_status status = TSR_OK;
    for (int l = tree->child_count + tree->has_parent - 1; l >= 0 && status == TSR_OK; l--)
        status = post_and_wait(&tree->links[l].down, NULL, 0, error);
    return status;
}
