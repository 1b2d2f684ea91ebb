/* The payload of FRAME_GATHERED, which a coordinator packs and a rank receives. */
#pragma once

#include "transport/job/job.h"

struct packet *parts_pack(const struct job_part *parts, size_t count);

/* Blocks for the `size` bytes that follow the header. Returns what job_all_gather does, or NULL
 * with errno set. */
struct job_part *parts_receive(int fd, size_t count, uint64_t size);
