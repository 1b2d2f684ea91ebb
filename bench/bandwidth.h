/* A ping-pong of one piece between two ranks: what the Tessera and MPI versions share. */
#pragma once

#include "options.h"
#include "support.h"

#include <stdio.h>

enum { WARM_UP_TRANSFERS = 4, STAMPS = 16 };

struct ping_pong {
    int64_t words;
    int64_t transfers; /* that are timed */
};

/* Returns as options_parse does. */
static inline int ping_pong_parse(struct ping_pong *ping_pong, int argc, char **argv, int rank,
                                  int ranks) {
    static const char usage[] = "usage, on two ranks: bandwidth [--mebibytes N]\n";
    int64_t mebibytes = 1;
    const struct number_option options[] = {{"--mebibytes", &mebibytes, 1, 1024}, {0}};
    int status = options_parse(argc, argv, options, usage, rank == 0);
    *ping_pong = (struct ping_pong){mebibytes << 17, 2 * (2 + 128 / mebibytes)};
    if (status >= 0 || ranks == 2) return status;
    if (rank == 0) fputs(usage, stderr);
    return 2;
}

/* The work of the rank that has the piece. It checks that a sample of the words, including the
 * last, equal the transfer's number, and increments them. */
static inline bool ping_pong_stamp(int64_t *piece, int64_t words, int64_t transfer) {
    for (int64_t w = words - 1; w >= 0; w -= words / STAMPS)
        if (piece[w]++ != transfer) return false;
    return true;
}

static inline void ping_pong_print(const struct ping_pong *ping_pong, double seconds) {
    seconds /= (double)ping_pong->transfers;
    printf("%.2f GB/s: a transfer in %.9f seconds\n", (double)ping_pong->words * 8e-9 / seconds,
           seconds);
}
