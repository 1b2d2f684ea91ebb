/* The keys under which a launch or a fill is in the call log. A replay notes them again. */
#pragma once

#include <stdint.h>

struct logged_launch {
    uint64_t key;
    uint64_t picks; /* of the pieces that projections' functions have picked; or 0 */
};
