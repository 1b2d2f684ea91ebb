/* The one header of device/: what this rank has, and moving bytes within it. */
#pragma once

#include "device/block.h"
#include "device/cuda/graphs.h"
#include "device/cuda/kernel.h"
#include "device/described.h"
#include "device/jit/jit.h"
#include "device/pool.h"
#include "device/topology.h"
