/* The one header of regions/: geometry, who holds what, and the plan for an access.
 * All of it is pure. It gives the same answers on every rank, with no threads and no network. */
#pragma once

#include "regions/box.h"
#include "regions/cellmap.h"
#include "regions/directory.h"
#include "regions/layout.h"
#include "regions/placement.h"
#include "regions/plan.h"
#include "regions/runs.h"
#include "regions/distribution.h"
#include "regions/tiling.h"
