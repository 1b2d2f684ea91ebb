/* The one header of machine/: what this rank has, and moving bytes within it. */
#pragma once

#include "machine/block.h"
#include "machine/cuda/graphs.h"
#include "machine/cuda/kernel.h"
#include "machine/described.h"
#include "machine/jit/jit.h"
#include "machine/pool.h"
#include "machine/topology.h"
