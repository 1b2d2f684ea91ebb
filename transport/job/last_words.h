/* How tsr-launch and the hub show the message with which a rank ends the job. */
#pragma once

#include <stddef.h>

/* Of a FRAME_ABORT. The host is NULL in a job of only one. The caller frees the result. */
char *last_words_of(const char *payload, size_t size, const char *host);
