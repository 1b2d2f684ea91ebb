/* Standard input is shared with other programs and so must stay blocking. A child process reads it,
 * because a process, unlike a thread, can be killed in the middle of a read. */
#include "tools/launch/head/input.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BACKGROUND_POLL_MS = 200 };

/* With SIGTTIN blocked, a job in the background gets EIO from its terminal, and is not stopped. */
static _Noreturn void read_input(struct input *input, int to, pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "tsr-input");
    if (getppid() != parent || dup2(to, STDOUT_FILENO) < 0) _exit(1);
    closefrom(STDERR_FILENO);
    for (;;) {
        ssize_t size = read(STDIN_FILENO, input->buffer, sizeof input->buffer);
        if (size < 0 && errno == EAGAIN)
            poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, -1);
        else if (size < 0 && errno == EIO && tcgetpgrp(STDIN_FILENO) > 0)
            poll(NULL, 0, BACKGROUND_POLL_MS);
        else if (size <= 0)
            _exit(0);
        for (ssize_t done = 0, part; done < size; done += part)
            if ((part = write(STDOUT_FILENO, input->buffer + done, (size_t)(size - done))) < 0)
                _exit(0);
    }
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
    (void)suggested;
    struct input *input = handle->data;
    *buffer = uv_buf_init(input->buffer, sizeof input->buffer);
}

static void keep(struct input *input, size_t size) {
    if (input->copy_error) return;
    if (!input->copy && (input->copy = tmpfile())) fcntl(fileno(input->copy), F_SETFD, FD_CLOEXEC);
    errno = input->copy ? ENOSPC : errno; /* in case the write is short */
    if (input->copy && write(fileno(input->copy), input->buffer, size) == (ssize_t)size)
        input->sent = input->copied += (off_t)size;
    else
        input->copy_error = errno;
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
    struct input *input = stream->data;
    if (!size) return;
    uv_read_stop(stream);
    input->ended = size < 0;
    if (size > 0 && input->keeps_copy) keep(input, (size_t)size);
    link_send(input->agent, FRAME_INPUT, 0, buffer->base, (size_t)max64(size, 0));
}

void input_send_next(struct input *input) {
    if (!input->agent) return;
    if (input->sent < input->copied) {
        ssize_t size = pread(fileno(input->copy), input->buffer, sizeof input->buffer, input->sent);
        if (size <= 0) abort(); /* no other process can change the file */
        input->sent += size;
        link_send(input->agent, FRAME_INPUT, 0, input->buffer, (size_t)size);
    } else if (input->ended) {
        link_send(input->agent, FRAME_INPUT, 0, NULL, 0);
    } else {
        uv_read_start((uv_stream_t *)&input->pipe, on_allocate, on_read);
    }
}

static tsr_status start_reader(struct input *input, uv_loop_t *loop, struct error *error) {
    int ends[2] = {-1, -1};
    pid_t parent = getpid();
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t reader = pipe2(ends, O_CLOEXEC) ? -1 : fork();
    if (reader == 0) read_input(input, ends[1], parent);
    int code = errno;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    close(ends[1]);
    if (reader < 0) {
        close(ends[0]);
        return error_set(error, TSR_ERROR_SYSTEM, "cannot pass on standard input: %s",
                         strerror(code));
    }
    input->reader = reader;
    input->ended = false;
    uv_pipe_init(loop, &input->pipe, 0);
    input->pipe.data = input;
    uv_pipe_open(&input->pipe, ends[0]);
    return TSR_OK;
}

static void stop_reader(struct input *input) {
    if (!input->reader) return;
    kill(input->reader, SIGKILL);
    waitpid(input->reader, NULL, 0);
    input->reader = 0;
    uv_close((uv_handle_t *)&input->pipe, NULL);
}

void input_init(struct input *input, bool may_restart) {
    input->start = lseek(STDIN_FILENO, 0, SEEK_CUR);
    input->keeps_copy = may_restart && input->start < 0 && !isatty(STDIN_FILENO);
}

void input_close(struct input *input) {
    stop_reader(input);
    if (input->copy) fclose(input->copy);
}

tsr_status input_start(struct input *input, uv_loop_t *loop, struct link *agent,
                       struct error *error) {
    if (!input->reader && start_reader(input, loop, error)) return error->status;
    input->agent = agent;
    input_send_next(input);
    return TSR_OK;
}

/* The reader of a pipe keeps running, since it may hold bytes that are not in the copy yet. */
void input_stop(struct input *input) {
    input->agent = NULL;
    if (input->reader) uv_read_stop((uv_stream_t *)&input->pipe);
    if (!input->keeps_copy) stop_reader(input);
}

tsr_status input_rewind(struct input *input, struct error *error) {
    input->sent = 0;
    if (input->start >= 0) lseek(STDIN_FILENO, input->start, SEEK_SET);
    if (!input->copy_error) return TSR_OK;
    return error_set(error, TSR_ERROR_SYSTEM, "cannot keep a copy of its input in " P_tmpdir ": %s",
                     strerror(input->copy_error));
}
