/* See board.h. */
#include "tests/chaos/board.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct board *board_map(const char *path) {
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, sizeof(struct board)) != 0) err(2, "%s", path);
    void *board = mmap(NULL, sizeof(struct board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (board == MAP_FAILED) err(2, "%s", path);
    close(fd);
    return board;
}

static const char *variable(const char *name) {
    const char *text = getenv(name);
    if (!text) errx(2, "%s is not set: this program is for test_chaos", name);
    return text;
}

struct board *board_of_job(void) {
    return board_map(variable(BOARD_VARIABLE));
}

struct seat *board_seat(struct board *board) {
    long restart = strtol(variable("TESSERA_RESTART_COUNT"), NULL, 10);
    return &board->seats[restart][strtol(variable("TESSERA_RANK"), NULL, 10)];
}
