/* tsr-launch: runs a program's ranks as one job.
 *
 * This process is the job's head. On each host it starts this program again as a keeper, whose
 * child is the host's agent, whose children are the ranks. Each ends what is below it if the one
 * above it dies. Nothing listens: every channel is inherited, or is the standard streams of ssh. */
#include "tools/launch/agent/supervisor.h"
#include "tools/launch/dry.h"
#include "tools/launch/head/head.h"

#include <fcntl.h>
#include <unistd.h>

/* Or the next descriptors to be opened would be taken for the standard ones. */
static void fill_standard_descriptors(void) {
    int fd;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0) close(fd);
}

int main(int argc, char **argv) {
    fill_standard_descriptors();
    if (argc > 1 && !strcmp(argv[1], AGENT_OPTION)) return supervisor_run(argv[2]);

    static struct options options; /* a refusal exits from the middle of filling them in */
    options_parse(&options, argc, argv);
    if (options.explain) setenv("TSR_EXPLAIN", "on", 1);
    if (options.profile) setenv("TSR_PROFILE", options.profile, 1);
    VEC_EACH(export, &options.exports) /* a dry run's ranks are this process's own children */
        if (options.dry_run && strchr(*export, '=')) putenv((char *)*export);
    int status = options.dry_run ? dry_run(&options) : head_run(&options);
    options_free(&options);
    return status;
}
