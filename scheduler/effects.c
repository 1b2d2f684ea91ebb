/* The thread for tasks that may block, so that they keep no worker from its core. They run one
 * after another anyway, so one thread is enough. */
#include "scheduler/private.h"

struct effects {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t wakeup;
    struct node_queue queue;
    bool stopping;
};

static void *effects_main(void *argument) {
    struct effects *effects = argument;
    recorder_track = TRACK_EFFECTS;
    deque_adopt(NO_WORKER);
    for (;;) {
        pthread_mutex_lock(&effects->lock);
        while (!effects->queue.head && !effects->stopping)
            pthread_cond_wait(&effects->wakeup, &effects->lock);
        struct node *node = node_queue_pop(&effects->queue);
        pthread_mutex_unlock(&effects->lock);
        if (!node) return NULL;
        node->run(node, &host_queue);
        node_finish(node);
    }
}

struct effects *effects_start(void) {
    struct effects *effects = NEW(struct effects);
    thread_lock_init(&effects->lock);
    pthread_cond_init(&effects->wakeup, NULL);
    if (!thread_start(&effects->thread, "tsr-effects", effects_main, effects)) return effects;
    free(effects);
    return NULL;
}

void effects_push(struct effects *effects, struct node *node) {
    pthread_mutex_lock(&effects->lock);
    node_queue_push(&effects->queue, node);
    pthread_cond_signal(&effects->wakeup);
    pthread_mutex_unlock(&effects->lock);
}

void effects_stop(struct effects *effects) {
    pthread_mutex_lock(&effects->lock);
    effects->stopping = true;
    pthread_cond_signal(&effects->wakeup);
    pthread_mutex_unlock(&effects->lock);
    pthread_join(effects->thread, NULL);
    free(effects);
}

pthread_t effects_thread(const struct effects *effects) {
    return effects->thread;
}
