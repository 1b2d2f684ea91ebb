/* The messages by which ranks add up a checkpoint's checksums. */
#include "io/checkpoints/tally.h"

#include <semaphore.h>

struct delivery {
    struct message message;
    sem_t ended;
    struct error *error;
    tsr_status status;
};

static struct tally_link link_to(struct network *network, int peer, bool is_parent) {
    struct tally_link link = {.up = {.network = network, .peer = peer, .send = is_parent},
                              .down = {.network = network, .peer = peer, .send = !is_parent}};
    network_number(&link.up);
    network_number(&link.down);
    return link;
}

void tally_prepare(struct tally *tally, struct network *network, const struct job_info *job) {
    *tally = (struct tally){.has_parent = job->rank > 0};
    for (int child = 2 * job->rank + 1; child < min64(2 * job->rank + 3, job->rank_count); child++)
        tally->links[tally->child_count++] = link_to(network, child, false);
    if (tally->has_parent)
        tally->links[tally->child_count] = link_to(network, (job->rank - 1) / 2, true);
}

static void on_done(struct message *message, const struct error *error) {
    struct delivery *delivery = (struct delivery *)message;
    if (error) *delivery->error = *error;
    if (error) delivery->status = error->status;
    sem_post(&delivery->ended);
}

static tsr_status deliver(const struct message *numbered, void *data, size_t size,
                          struct error *error) {
    struct delivery delivery = {.message = *numbered, .error = error};
    delivery.message.data = data;
    delivery.message.size = size;
    delivery.message.done = on_done;
    sem_init(&delivery.ended, 0, 0);
    if (!network_post(&delivery.message))
        while (sem_wait(&delivery.ended) != 0) {
        }
    sem_destroy(&delivery.ended);
    return delivery.status;
}

tsr_status tally_gather(struct tally *tally, uint32_t *sums, size_t count, struct error *error) {
    uint32_t *theirs = NEW_ARRAY(uint32_t, count);
    tsr_status status = TSR_OK;
    for (int c = 0; c < tally->child_count && status == TSR_OK; c++) {
        status = deliver(&tally->links[c].up, theirs, count * sizeof *sums, error);
        for (size_t t = 0; t < count; t++)
            sums[t] ^= theirs[t];
    }
    free(theirs);
    if (status != TSR_OK || !tally->has_parent) return status;
    return deliver(&tally->links[tally->child_count].up, sums, count * sizeof *sums, error);
}

tsr_status tally_release(struct tally *tally, struct error *error) {
    tsr_status status = TSR_OK;
    for (int l = tally->child_count + tally->has_parent - 1; l >= 0 && status == TSR_OK; l--)
        status = deliver(&tally->links[l].down, NULL, 0, error);
    return status;
}
