/* The CUDA variants of circuit's tasks: one thread for each node or wire. */
#include "circuit.h"

enum { THREADS = 256 };

template <class Operands, void (*body)(const Operands *, int64_t)>
static __global__ void kernel(Operands operands) {
    int64_t i = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    if (i < operands.count) body(&operands, i);
}

template <class Operands>
static tsr_status enqueue(tsr_call *call, void (*function)(Operands), Operands operands) {
    unsigned blocks = (unsigned)((operands.count + THREADS - 1) / THREADS);
    if (blocks) function<<<blocks, THREADS, 0, tsr_call_cuda_stream(call)>>>(operands);
    return kernel_status(call);
}

tsr_status voltages_cuda(tsr_call *call) {
    return enqueue(call, kernel<nodes, find_voltage>, nodes_of(call));
}

tsr_status currents_cuda(tsr_call *call) {
    return enqueue(call, kernel<wires, find_current>, wires_of(call));
}

tsr_status charges_cuda(tsr_call *call) {
    return enqueue(call, kernel<wires, move_charge>, wires_of(call));
}
