/* A circuit of capacitors joined by resistors, and its arithmetic, for the CPU and the GPU alike.
 *
 * The nodes stand in a ring. Most wires join neighbours, and a few go anywhere. Charge is counted
 * in whole units, so sums are exact in any order, and every run gives the same bits. */
#pragma once

#include "support.h"

struct circuit {
    int64_t nodes, seed, pieces;
};

enum { WIRES_PER_NODE = 4 };

/* A piece's private nodes have only its own wires. Its shared nodes have others' wires too. Its
 * ghosts are the nodes of other pieces that its wires reach. */
enum kind { PRIVATE, SHARED, GHOST, KINDS };

/* ---- The graph: each node and wire follows from its number and the seed ---- */

struct node {
    int64_t charge;
    double capacitance;
};

struct wire {
    int32_t from, to;
    double conductance;
};

struct node node_of(const struct circuit *circuit, int64_t n);
struct wire wire_of(const struct circuit *circuit, int64_t w);

/* Its pieces, as partitions of two regions. A node has a charge, a capacitance and a voltage. A
 * wire has a conductance, a current, and for each end and kind of node the position of that end
 * among the piece's nodes of that kind, or -1. */
struct graph {
    tsr_region *nodes;
    tsr_partition *kinds[KINDS];
    tsr_partition *wires;
};

#define WIRE_FIELDS "conductance,from_private,from_shared,to_private,to_shared,to_ghost"

struct graph graph_create(tsr_runtime *rt, const struct circuit *circuit);

/* ---- A step ---- */

HOST_DEVICE double voltage_of(int64_t charge, double capacitance) {
    return (double)charge / capacitance;
}

HOST_DEVICE int64_t current_of(double from, double to, double conductance) {
    return (int64_t)((from - to) * conductance);
}

/* The operands of a task on nodes: access 0 has their charge and capacitance. */
struct nodes {
    int64_t count;
    const int64_t *charge;
    const double *capacitance;
    double *voltage;
};

static inline struct nodes nodes_of(tsr_call *call) {
    tsr_view voltage = tsr_call_view(call, 1);
    struct nodes k = {voltage.hi[0], (const int64_t *)tsr_call_field(call, 0, "charge").data,
                      (const double *)tsr_call_field(call, 0, "capacitance").data,
                      (double *)voltage.data};
    return k;
}

/* The operands of a task on wires: accesses 0 to 2 have one field of each kind of node. */
struct wires {
    int64_t count;
    void *nodes[KINDS];
    const int32_t *from[GHOST], *to[KINDS];
    const double *conductance;
    int64_t *current;
};

static inline const int32_t *positions(tsr_call *call, const char *field) {
    return (const int32_t *)tsr_call_field(call, 3, field).data;
}

static inline struct wires wires_of(tsr_call *call) {
    tsr_view current = tsr_call_view(call, 4);
    struct wires k = {
        current.hi[0],
        {tsr_call_view(call, PRIVATE).data, tsr_call_view(call, SHARED).data,
         tsr_call_view(call, GHOST).data},
        {positions(call, "from_private"), positions(call, "from_shared")},
        {positions(call, "to_private"), positions(call, "to_shared"), positions(call, "to_ghost")},
        (const double *)tsr_call_field(call, 3, "conductance").data,
        (int64_t *)current.data};
    return k;
}

/* The node's field, at one end of wire `w`. Voltages and charges both have 8 bytes. */
HOST_DEVICE void *at_end(const struct wires *k, const int32_t *const *end, int64_t w) {
    int kind = PRIVATE;
    while (end[kind][w] < 0)
        kind++;
    return (int64_t *)k->nodes[kind] + end[kind][w];
}

HOST_DEVICE void add_charge(void *charge, int64_t amount) {
#ifdef __CUDA_ARCH__
    atomicAdd((unsigned long long *)charge, (unsigned long long)amount);
#else
    *(int64_t *)charge += amount;
#endif
}

HOST_DEVICE void find_voltage(const struct nodes *k, int64_t n) {
    k->voltage[n] = voltage_of(k->charge[n], k->capacitance[n]);
}

HOST_DEVICE void find_current(const struct wires *k, int64_t w) {
    k->current[w] = current_of(*(double *)at_end(k, k->from, w), *(double *)at_end(k, k->to, w),
                               k->conductance[w]);
}

HOST_DEVICE void move_charge(const struct wires *k, int64_t w) {
    add_charge(at_end(k, k->from, w), -k->current[w]);
    add_charge(at_end(k, k->to, w), k->current[w]);
}

EXTERN_C tsr_status voltages_cuda(tsr_call *call);
EXTERN_C tsr_status currents_cuda(tsr_call *call);
EXTERN_C tsr_status charges_cuda(tsr_call *call);
