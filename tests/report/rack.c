/* Usage: rack RANKS STEPS SLOW_RANK > FILE.json
 * Writes the profile of a simulated stencil, which may be larger than this machine could run.
 * Each rank has 4 workers and 16 points a step, and its outer points need a neighbour's halo.
 * A point takes 100 µs or a little more, and three times that on SLOW_RANK, which may be -1. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORKERS = 4, POINTS = 16, NODES = POINTS + 4, TRACKS = 16, HALO = 8192 };
static const double launch_us = 4, flight_us = 12;

struct point {
    double start, end;
};

static int ranks, steps;
static struct point *points;

static struct point *point_of(int rank, int step, int point) {
    return &points[((size_t)rank * (size_t)steps + (size_t)step) * POINTS + (size_t)point];
}

static double later(double x, double y) {
    return x > y ? x : y;
}

/* Side 0 is towards the rank before. */
static int neighbour(int rank, int side) {
    int other = rank + 2 * side - 1;
    return other < ranks ? other : -1;
}

static double sent_at(int rank, int step, int side) {
    return point_of(rank, step - 1, side * (POINTS - 1))->end;
}

static double arrival(int rank, int step, int side) {
    return sent_at(neighbour(rank, side), step, !side) + flight_us;
}

static void simulate(int slow_rank) {
    uint64_t random = 1;
    for (int step = 0; step < steps; step++)
        for (int rank = 0; rank < ranks; rank++)
            for (int p = 0; p < POINTS; p++) {
                double start = (step + 1) * launch_us;
                if (p >= WORKERS) start = later(start, point_of(rank, step, p - WORKERS)->end);
                if (step)
                    start =
                        later(start, point_of(rank, step - 1, POINTS - WORKERS + p % WORKERS)->end);
                for (int near = p - 1; step && near <= p + 1; near++)
                    if (near >= 0 && near < POINTS)
                        start = later(start, point_of(rank, step - 1, near)->end);
                    else if (neighbour(rank, near > 0) >= 0)
                        start = later(start, arrival(rank, step, near > 0));
                random = random * 6364136223846793005U + 1442695040888963407U;
                double length = (100 + (double)(random >> 54) / 100) * (rank == slow_rank ? 3 : 1);
                *point_of(rank, step, p) = (struct point){start + 0.5, start + 0.5 + length};
            }
}

static void begin(const char *phase, int rank, int track) {
    printf(",\n{\"ph\":\"%s\",\"pid\":%d,\"tid\":%d,", phase, rank + 1, rank * TRACKS + track);
}

static void begin_slice(int rank, int track, const char *category, const char *name, double start,
                        double end) {
    begin("X", rank, track);
    printf("\"cat\":\"%s\",\"name\":\"%s\",\"ts\":%.3f,\"dur\":%.3f,\"args\":{", category, name,
           start, end - start);
}

static void name_track(int rank, int track, const char *kind, int number) {
    begin("M", rank, track);
    printf("\"name\":\"thread_name\",\"args\":{\"name\":\"%s %d\",\"kind\":\"%s\"}}", kind, number,
           kind);
}

static void write_halo(int rank, int step, int side) {
    int peer = neighbour(rank, side);
    double sent = sent_at(rank, step, side);
    begin_slice(rank, 1 + WORKERS + side, "send", "u", sent, sent + 2);
    printf("\"peer\":%d,\"message\":%d,\"bytes\":%d,\"posted\":%.3f,\"launch\":%d,\"node\":%d,"
           "\"after\":[%d]}}",
           peer, step, HALO, sent, step + 1, step * NODES + POINTS + 2 + side,
           (step - 1) * NODES + side * (POINTS - 1));
    double posted = (step + 1) * launch_us;
    begin_slice(rank, 3 + WORKERS + side, "receive", "u",
                step > 1 ? arrival(rank, step - 1, side) : posted, arrival(rank, step, side));
    printf("\"peer\":%d,\"message\":%d,\"bytes\":%d,\"posted\":%.3f,\"launch\":%d,\"node\":%d}}",
           peer, step, HALO, posted, step + 1, step * NODES + POINTS + side);
}

static void write_point(int rank, int step, int p) {
    const struct point *point = point_of(rank, step, p);
    begin_slice(rank, 1 + p % WORKERS, "task", "step", point->start, point->end);
    printf("\"launch\":%d,\"point\":%d,\"points\":1,\"bytes\":1048576,\"flops\":400000,"
           "\"node\":%d,\"after\":[",
           step + 1, rank * POINTS + p, step * NODES + p);
    if (step) printf("%d", (step - 1) * NODES + p);
    for (int near = p - 1; step && near <= p + 1; near += 2)
        if (near >= 0 && near < POINTS)
            printf(",%d", (step - 1) * NODES + near);
        else if (neighbour(rank, near > 0) >= 0)
            printf(",%d", step * NODES + POINTS + (near > 0));
    printf("]}}");
}

static void write_rank(int rank) {
    double end = 0;
    for (int p = 0; p < POINTS; p++)
        end = later(end, point_of(rank, steps - 1, p)->end);
    printf("%s\n{\"ph\":\"M\",\"pid\":%d,\"name\":\"process_name\",\"args\":{\"host\":\"node%d\","
           "\"workers\":%d,\"until\":%.3f,\"end\":\"whole\"}}",
           rank ? "," : "", rank + 1, rank / 4, WORKERS, end);
    name_track(rank, 0, "program", 0);
    for (int w = 0; w < WORKERS; w++)
        name_track(rank, 1 + w, "worker", w);
    for (int link = 0; link < 4; link++)
        if (neighbour(rank, link % 2) >= 0)
            name_track(rank, 1 + WORKERS + link, link < 2 ? "to" : "from",
                       neighbour(rank, link % 2));
    begin("C", rank, 0);
    printf("\"name\":\"memory\",\"ts\":1,\"args\":{\"host\":%d}}", POINTS << 20);

    for (int step = 0; step < steps; step++) {
        begin_slice(rank, 0, "launch", "step", step * launch_us, (step + 1) * launch_us - 0.1);
        printf("\"launch\":%d,\"at\":\"rack.c:30\"}}", step + 1);
        for (int p = 0; p < POINTS; p++)
            write_point(rank, step, p);
        for (int side = 0; step && side < 2; side++)
            if (neighbour(rank, side) >= 0) write_halo(rank, step, side);
    }
    begin_slice(rank, 0, "wait", "wait", steps * launch_us, end + 1);
    printf("\"at\":\"rack.c:32\"}}");
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    ranks = (int)strtol(argv[1], NULL, 10);
    steps = (int)strtol(argv[2], NULL, 10);
    points = calloc((size_t)ranks * (size_t)steps * POINTS, sizeof *points);
    if (!points) return 1;
    simulate((int)strtol(argv[3], NULL, 10));
    printf("{\"otherData\":{\"tessera\":1,\"ranks\":%d,\"program\":\"rack\"},\"traceEvents\":[",
           ranks);
    for (int rank = 0; rank < ranks; rank++)
        write_rank(rank);
    printf("\n]}\n");
    free(points);
    return fclose(stdout) != 0;
}
