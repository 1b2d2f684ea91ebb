/* The one header of transport/: moving buffers between ranks. It knows nothing of regions. */
#pragma once

#include "transport/collectives/schedule.h"
#include "transport/job/job.h"
#include "transport/network.h"
