/* The one header of regions/, which answers this question: when a launch needs some elements on
 * some ranks, what must this rank send and receive? The code is pure. It gives the same answers on
 * every rank, and uses no threads and no network.
 *
 *   box           A rectangle of elements.
 *   tiling        A partition's pieces, as numbered boxes that are called tiles.
 *   placement     The rank of each point of a launch.
 *   distribution  A tiling, a placement, and a map from points to tiles: which ranks have which
 * tile. directory     The coherence directory of a field: which ranks hold valid data of which
 * elements. plan          This rank's sends, receives and collectives for one access.
 *
 * For example, two ranks write [0:4] and [4:8] of an array, and the directory records that
 * distribution. A launch then reads the blocks with a halo of 1, as the tiles [0:5] and [3:8].
 * plan_read subtracts what each rank holds from its tile. Rank 0's plan is to send [3:4] to rank 1
 * and to receive [4:5] from it, and rank 1 computes the mirror image on its own.
 *
 * The folder also has spatial indexes of boxes, cell maps (state for each part of a box), lists of
 * runs (sparse sets of elements), and layouts (where elements lie in memory). */
#pragma once

#include "regions/box.h"
#include "regions/cellmap.h"
#include "regions/directory.h"
#include "regions/distribution.h"
#include "regions/layout.h"
#include "regions/placement.h"
#include "regions/plan.h"
#include "regions/runs.h"
#include "regions/tiling.h"
