/* Running a compiler as a child process, with no shell. */
#include "compiler/backends/target.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define FAIL(job, ...) tile_fail((job)->error, TSR_TILE_ERROR_TARGET, (job)->site, __VA_ARGS__)

/* ---- Files ---- */

int file_holding(const void *data, size_t size) {
    hold_standard_descriptors();
    int file = memfd_create("tessera-kernel", MFD_CLOEXEC);
    if (file < 0 || pwrite(file, data, size, 0) == (ssize_t)size) return file;
    close(file);
    return -1;
}

/* Returns NULL if the file is missing or empty. A zero follows the contents. */
static char *contents_of(int file, size_t *size) {
    struct stat about;
    if (fstat(file, &about) || !about.st_size) return NULL;
    *size = (size_t)about.st_size;
    char *data = NEW_ARRAY(char, *size + 1);
    if (pread(file, data, *size, 0) == about.st_size) return data;
    free(data);
    return NULL;
}

/* ---- Compiling ---- */

/* Returns an errno. Threads of the runtime block signals, which the compiler must not inherit. It
 * blocks only SIGINT, since a program may go on after Ctrl-C, and its launched work with it. */
static int start_compiler(const struct tool *job, pid_t *child, int source, int log,
                          const char *output) {
    VEC(const char *) arguments = {0}, variables = {0};
    VEC_PUSH(&arguments, job->command[0]);
    for (const char *const *word = job->command + 1; *word; word++)
        VEC_PUSH(&arguments, *word);
    VEC_PUSH(&arguments, job->prints ? NULL : "-o");
    VEC_PUSH(&arguments, output);
    VEC_PUSH(&arguments, NULL);
    const char *hidden = job->hidden_variable;
    for (char **variable = environ; variable && *variable; variable++)
        if (!hidden || strncmp(*variable, hidden, strlen(hidden))) VEC_PUSH(&variables, *variable);
    VEC_PUSH(&variables, NULL);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, source, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, log, STDERR_FILENO);
    posix_spawnattr_t attributes;
    sigset_t signals;
    posix_spawnattr_init(&attributes);
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigaddset(&signals, SIGCHLD);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int problem = posix_spawnp(child, job->command[0], &actions, &attributes, (char **)arguments.at,
                               (char **)variables.at);
    VEC_FREE(&arguments);
    VEC_FREE(&variables);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return problem;
}

/* If the program ignores SIGCHLD or reaps every child, the status is lost, and the output decides.
 */
static void *run_compiler(const struct tool *job, const char *output, size_t *size) {
    int source = file_holding(job->input.data, job->input.size), log = file_holding("", 0);
    pid_t child = 0;
    int problem = source < 0 || log < 0 ? errno : start_compiler(job, &child, source, log, output);
    int status = 0;
    while (!problem && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    int result = problem || status ? -1 : open(output, O_RDONLY | O_CLOEXEC);
    char *library = contents_of(job->prints && !status ? log : result, size);
    if (problem) {
        FAIL(job, "%s, but `%s` cannot be started (%s); %s", job->purpose, job->command[0],
             strerror(problem), job->advice);
    } else if (!library) {
        char *text = contents_of(log, size);
        FAIL(job, "`%s` could not compile the kernel: %s", job->command[0],
             text ? text : "it gave no reason");
        free(text);
    }
    const int files[] = {source, log, result};
    for (size_t f = 0; f < COUNT_OF(files); f++)
        if (files[f] >= 0) close(files[f]);
    return library;
}

void *tool_run(void *context, size_t *size) {
    const struct tool *job = context;
    const char *root = getenv("TMPDIR");
    if (!root || *root != '/') root = "/tmp";
    char *folder = memory_format("%s/tessera-XXXXXX", root);
    void *library = NULL;
    if (mkdtemp(folder)) {
        char *output = memory_format("%s/kernel", folder);
        library = run_compiler(job, output, size);
        unlink(output);
        rmdir(folder);
        free(output);
    } else {
        FAIL(job, "cannot make a folder in %s to compile the kernel in: %s", root, strerror(errno));
    }
    free(folder);
    return library;
}
