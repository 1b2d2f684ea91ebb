/* Notes the status with which the process exits, before any destructor runs. */
#include "transport/job/exiting.h"

#include <pthread.h>
#include <stdlib.h>

static int exit_status = -1;

static void note_status(int status, void *unused) {
    (void)unused;
    exit_status = status & 0xff;
}

static void watch(void) {
    on_exit(note_status, NULL);
}

void exiting_watch(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch);
}

int exiting_status(void) {
    return exit_status;
}
