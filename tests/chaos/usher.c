/* Usage: usher PROGRAM
 * Puts a rank on the board and becomes the program, so that a fault can strike even as it loads. */
#include "tests/chaos/board.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    struct seat *seat = board_seat(board_of_job());
    const char *segments = getenv("TESSERA_SEGMENTS");
    snprintf(seat->segments, sizeof seat->segments, "%s", segments ? segments : "");
    seat->entries[PHASE_LOADING] = 1;
    seat->pid = getpid();
    execv(argv[1], argv + 1);
    err(2, "%s", argv[1]);
}
