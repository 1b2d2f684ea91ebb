/* tsr-launch: runs a program's ranks as one job.
 *
 *   head -- socket, or ssh --> supervisor --> agent --> ranks       one chain for each host
 *
 * This process is the head (head/head.h). On each host it starts this program again as a
 * supervisor, which forks the host's agent (agent/agent.h), which starts the ranks. Each process
 * ends its descendants if the process above it dies. Nothing listens on a port: every channel is an
 * inherited descriptor, or the standard streams of ssh. */
#include "tools/launch/agent/supervisor.h"
#include "tools/launch/dry.h"
#include "tools/launch/head/head.h"

#include <fcntl.h>
#include <unistd.h>

/* Opens any closed standard descriptor, so that no later file or socket gets its number. */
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

    static struct options options; /* static, because a usage error exits in mid-parse */
    options_parse(&options, argc, argv);
    if (options.explain) setenv("TSR_EXPLAIN", "on", 1);
    if (options.profile) setenv("TSR_PROFILE", options.profile, 1);
    VEC_EACH(export, &options.exports) /* a dry run's ranks are this process's own children */
        if (options.dry_run && strchr(*export, '=')) putenv((char *)*export);
    int status = options.dry_run ? dry_run(&options) : head_run(&options);
    options_free(&options);
    return status;
}
