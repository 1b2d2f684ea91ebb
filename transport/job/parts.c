/* Every rank's part of a gather, in one frame. */
#include "transport/job/parts.h"

#include "transport/job/link.h"

#include <errno.h>

struct packet *parts_pack(const struct job_part *parts, size_t count) {
    size_t offset = count * sizeof(uint64_t);
    size_t total = offset;
    for (size_t r = 0; r < count; r++)
        total += round_up(parts[r].size, WIRE_ALIGN);

    struct packet *packet = packet_create(FRAME_GATHERED, 0, NULL, total);
    for (size_t r = 0; r < count; r++) {
        uint64_t size = parts[r].size;
        memcpy(packet->payload + r * sizeof size, &size, sizeof size);
        if (size) memcpy(packet->payload + offset, parts[r].data, size);
        offset += round_up(size, WIRE_ALIGN);
    }
    return packet;
}

/* Fills in `parts` from the payload, which follows that array. Returns whether its sizes add up. */
static bool find_parts(struct job_part *parts, size_t count, size_t size) {
    const uint64_t *sizes = (const uint64_t *)(parts + count);
    size_t offset = count * sizeof *sizes;
    for (size_t r = 0; r < count; r++) {
        if (offset > size || sizes[r] > size - offset) return false;
        parts[r] = (struct job_part){(const char *)sizes + offset, sizes[r]};
        offset += round_up(sizes[r], WIRE_ALIGN);
    }
    return offset == size;
}

struct job_part *parts_receive(int fd, size_t count, uint64_t size) {
    errno = EPROTO;
    if (size > count * (sizeof size + WIRE_MAX_BYTES)) return NULL;
    struct job_part *parts = memory_zeroed(1, count * sizeof *parts + size);
    bool is_whole = wire_receive(fd, parts + count, size);
    if (is_whole && find_parts(parts, count, size)) return parts;
    int code = is_whole ? EPROTO : errno;
    free(parts);
    errno = code;
    return NULL;
}
