/* Frames over a blocking socket. */
#include "transport/job/wire.h"

#include <errno.h>
#include <sys/socket.h>

static bool send_all(int fd, const char *data, size_t size) {
    while (size) {
        ssize_t sent = send(fd, data, size, MSG_NOSIGNAL);
        if (sent < 0 && errno == EINTR) continue;
        if (sent < 0) return false;
        data += sent;
        size -= (size_t)sent;
    }
    return true;
}

bool wire_send(int fd, enum frame_kind kind, const void *data, size_t size) {
    struct frame frame = {.version = WIRE_VERSION, .kind = (uint16_t)kind, .size = size};
    return send_all(fd, (const char *)&frame, sizeof frame) && send_all(fd, data, size);
}

bool wire_receive(int fd, void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t got = recv(fd, (char *)data + done, size - done, 0);
        if (got < 0 && errno == EINTR) continue;
        if (got == 0) errno = ECONNRESET;
        if (got <= 0) return false;
        done += (size_t)got;
    }
    return true;
}
