/* The arithmetic of particles, for the CPU and the GPU alike.
 *
 * Particles fly in straight lines through a periodic box, which is cut into slabs of width 1 along
 * x. All numbers are multiples of a power of two, so no step rounds, and every particle's place is
 * known exactly at every step. */
#pragma once

#include "support.h"

#include <math.h>

struct particle {
    int64_t id;
    double x[3], v[3];
};

struct cloud {
    int64_t slabs, count;
    int64_t steps; /* that have been made */
};

HOST_DEVICE uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 29) * 0xbf58476d1ce4e5b9U;
    return bits ^ bits >> 32;
}

/* The mean speed along x is 0.01, so that 1% of the particles leave their slab in each step. */
HOST_DEVICE struct particle particle_at(struct cloud cloud, int64_t id) {
    const double unit = 1.0 / (1 << 20);
    struct particle p;
    p.id = id;
    for (int d = 0; d < 3; d++) {
        uint64_t bits = scramble((uint64_t)(3 * id + d + 1));
        double size = d ? 1 : (double)cloud.slabs;
        p.v[d] = ((double)((bits >> 20) % 41943) - 20971) * unit;
        p.x[d] = (double)(bits % (1 << 20)) * unit + p.v[d] * (double)cloud.steps;
        if (d == 0) {
            p.x[d] += (double)(id % cloud.slabs);
            p.x[d] -= size * floor(p.x[d] / size);
        }
    }
    return p;
}

/* Moves a particle of a slab by one step, and returns the slab that it is then in. */
HOST_DEVICE int64_t advance(struct particle *p, int64_t slab, int64_t slabs) {
    double lo = (double)slab, hi = lo + 1;
    for (int d = 0; d < 3; d++)
        p->x[d] += p->v[d];
    if (p->x[0] >= lo && p->x[0] < hi) return slab;
    if (p->x[0] < 0) p->x[0] += (double)slabs;
    if (p->x[0] >= (double)slabs) p->x[0] -= (double)slabs;
    return (int64_t)p->x[0];
}

/* Moves particles from `first` on, and stops after one that leaves the slab. Returns its index and
 * sets `to` to its new slab, or returns `count`. */
static inline int64_t advance_until_one_leaves(struct particle *p, int64_t first, int64_t count,
                                               int64_t slab, int64_t slabs, int64_t *to) {
    struct particle *at = p + first;
    while (at < p + count && (*to = advance(at, slab, slabs)) == slab)
        at++;
    return at - p;
}

/* A slab starts with the particles whose ids are its number, modulo the number of slabs. */
static inline int64_t slab_start_count(struct cloud cloud, int64_t slab) {
    return (cloud.count - slab + cloud.slabs - 1) / cloud.slabs;
}

/* Returns a sum over the particles of a slab that are where they should be. It is a sum of
 * scrambled ids, so a particle that is lost or doubled changes it. */
static inline uint64_t slab_checksum(struct cloud cloud, int64_t slab, const struct particle *p,
                                     int64_t count) {
    uint64_t sum = 0;
    for (int64_t i = 0; i < count; i++) {
        struct particle exact = particle_at(cloud, p[i].id);
        bool right = (int64_t)p[i].x[0] == slab;
        for (int d = 0; d < 3; d++)
            right = right && p[i].x[d] == exact.x[d] && p[i].v[d] == exact.v[d];
        sum += right ? scramble((uint64_t)p[i].id + 1) : 1;
    }
    return sum;
}

static inline uint64_t exact_checksum(struct cloud cloud) {
    uint64_t sum = 0;
    for (int64_t id = 0; id < cloud.count; id++)
        sum += scramble((uint64_t)id + 1);
    return sum;
}

EXTERN_C tsr_status move_cuda(tsr_call *call);
