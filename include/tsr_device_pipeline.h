/* Loads that run some stages ahead of their use. Include tsr_device.h rather than this file. */
#ifndef TSR_DEVICE_PIPELINE_H
#define TSR_DEVICE_PIPELINE_H

#include "tsr_device_tile.h"

#ifdef __CUDACC__

/* In a kernel with `.starts_early`, each thread calls this before it touches global memory, unless
 * it first waits for a thread that has called it. The call also lets the next such kernel start. */
TSR_DEVICE_ void tsr_await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/* ---- By cp.async: every thread both loads and computes ---- */

/* For each step, calls load(step, stage), which starts tiles' load_async, and once those have
 * arrived use(step, stage). All threads of the block call it. When it returns, the stages are free.
 */
template <int Stages, typename Load, typename Use>
TSR_DEVICE_ void tsr_async_pipeline(int steps, Load load, Use use) {
    static_assert(Stages >= 2, "a pipeline has two stages or more");
    auto start = [&](int step) {
        if (step < steps) load(step, step % Stages);
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.commit_group;" ::: "memory");
#endif
    };
    for (int step = 0; step < Stages - 1; step++)
        start(step);
    for (int step = 0; step < steps; step++) {
#if __CUDA_ARCH__ >= 800
        asm volatile("cp.async.wait_group %0;" ::"n"(Stages - 2) : "memory");
#endif
        __syncthreads(); /* this step has arrived, and nobody still uses the last */
        start(step + Stages - 1);
        use(step, step % Stages);
    }
    __syncthreads();
}

/* ---- By TMA, from sm_90 on: one thread loads, and some warps compute ---- */

/* A whole warp calls this, and it returns true in one lane, which is always the same. Unlike a test
 * of tsr_lane, it lets the compiler keep TMA's operands in uniform registers. */
TSR_DEVICE_ bool tsr_warp_elect() {
    uint32_t elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, ~0; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

/* A barrier for all threads of a cluster's blocks. It does not order memory accesses. */
TSR_DEVICE_ void tsr_cluster_meet() {
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

/* An mbarrier, in shared memory. */
struct tsr_barrier {
    uint64_t state;

    TSR_DEVICE_ void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(tsr_shared_address(this)),
                     "r"(arrivals)
                     : "memory");
    }

    TSR_DEVICE_ void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(tsr_shared_address(this))
                     : "memory");
    }

    /* Arrives at the barrier with the same address in the given block of the cluster. */
    TSR_DEVICE_ void arrive_at(int block) {
        asm volatile(
            "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
            "  mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(tsr_shared_address(this)),
            "r"(block)
            : "memory");
    }

    /* Arrives, and makes the phase also wait until TMA has loaded this many bytes. */
    TSR_DEVICE_ void arrive_expecting(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(
                         tsr_shared_address(this)),
                     "r"(bytes)
                     : "memory");
    }

    /* Waits until the phase of this parity has ended. While you develop a kernel, define
     * TSR_WAIT_SECONDS: a longer wait then fails the kernel instead of hanging the GPU. */
    TSR_DEVICE_ void wait(int parity) {
#ifndef TSR_WAIT_SECONDS
        /* With this loop in C, the compiler would no longer know that a warp stays together. */
        asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
                     "  @!p bra again; }" ::"r"(tsr_shared_address(this)),
                     "r"(parity)
                     : "memory");
#else
        long long deadline = clock64() + TSR_WAIT_SECONDS * 2000000000ll;
        for (uint32_t ended = 0; !ended;) {
            asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
                         "  selp.u32 %0, 1, 0, p; }"
                         : "=r"(ended)
                         : "r"(tsr_shared_address(this)), "r"(parity)
                         : "memory");
            /* A trap would keep the compiler from giving warpgroups different registers. */
            if (!ended && clock64() > deadline) asm volatile("st.global.u32 [%0], 0;" ::"l"(0ll));
        }
#endif
    }
};

/* A place in a ring of stages. The loading thread and each computing thread keep their own. */
template <int Stages> struct tsr_stage {
    int index = 0, lap = 0;

    TSR_DEVICE_ void advance() {
        if (++index == Stages) index = 0, lap ^= 1;
    }

    TSR_DEVICE_ void skip(int count) {
        lap ^= (index + count) / Stages & 1;
        index = (index + count) % Stages;
    }
};

/* The barriers of a ring of stages, in shared memory. In a Cluster of several blocks, a stage is
 * free once all have released it, so that any may load into all. */
template <int Stages, int Cluster = 1> struct tsr_tma_pipeline {
    tsr_barrier full[Stages], empty[Stages];

    /* All threads call this first. `warps` is the number of warps of each block that use each
     * stage. */
    TSR_DEVICE_ void begin(int warps) {
        if (threadIdx.x < Stages) {
            full[threadIdx.x].init(1);
            empty[threadIdx.x].init(warps * Cluster);
            asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
        }
        __syncthreads();
        if (Cluster > 1) tsr_cluster_meet();
    }

    /* The loading thread calls this last, with the stage that it would fill next. A block must not
     * exit while another block may still signal it. */
    TSR_DEVICE_ void end(tsr_stage<Stages> stage) {
        for (int i = 0; Cluster > 1 && i < Stages; i++, stage.advance())
            empty[stage.index].wait(stage.lap ^ 1);
    }

    /* The loading thread calls this to wait until the stage is free. It then fills the stage with
     * loads that total `bytes`, and gives each load the barrier that this returns. */
    TSR_DEVICE_ tsr_barrier &acquire(tsr_stage<Stages> stage, int bytes) {
        empty[stage.index].wait(stage.lap ^ 1);
        full[stage.index].arrive_expecting(bytes);
        return full[stage.index];
    }

    /* Whole computing warps call `wait` before they use a stage, and `release` afterwards. */
    TSR_DEVICE_ void wait(tsr_stage<Stages> stage) {
        full[stage.index].wait(stage.lap);
    }

    TSR_DEVICE_ void release(tsr_stage<Stages> stage) {
        __syncwarp();
        if (Cluster == 1 && tsr_lane() == 0) empty[stage.index].arrive();
        if (Cluster > 1 && tsr_lane() < Cluster) empty[stage.index].arrive_at(tsr_lane());
    }
};

/* Starts to fetch a map, which its first use would otherwise wait for. */
TSR_DEVICE_ void tsr_tma_prefetch(const tsr_tensor_map *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}

/* One thread moves one box of a tensor map of two dimensions. `row` and `column` count from the
 * view's `lo`. What lies past its edge loads as zeros, which count as bytes.
 *
 * With Blocks above 1, the box and the barrier's signal go to that many blocks of the cluster. */
template <int Blocks = 1>
TSR_DEVICE_ void tsr_tma_load(void *to, const tsr_tensor_map *map, int row, int column,
                              tsr_barrier &full) {
    uint32_t box = tsr_shared_address(to), barrier = tsr_shared_address(&full);
    if constexpr (Blocks == 1)
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3}], [%4];" ::"r"(box),
                     "l"(map), "r"(column), "r"(row), "r"(barrier)
                     : "memory");
    else
        asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(box),
                     "l"(map), "r"(column), "r"(row), "r"(barrier),
                     "h"((uint16_t)((1 << Blocks) - 1))
                     : "memory");
}

/* Each thread that wrote a part of a box calls this, and they synchronise, before it is stored. */
TSR_DEVICE_ void tsr_tma_fence() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* With `add`, the box is added to what the view holds. What lies past the edge is not stored, but
 * the edge is first rounded up to 16 bytes. */
TSR_DEVICE_ void tsr_tma_store(const tsr_tensor_map *map, int row, int column, const void *from,
                               bool add = false) {
    if (add)
        asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group"
                     " [%0, {%1, %2}], [%3];" ::"l"(map),
                     "r"(column), "r"(row), "r"(tsr_shared_address(from))
                     : "memory");
    else
        asm volatile(
            "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(
                map),
            "r"(column), "r"(row), "r"(tsr_shared_address(from))
            : "memory");
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/* Waits until all but this thread's last Pending stores have read their boxes. A thread must wait
 * for all of its stores before it exits. */
template <int Pending = 0> TSR_DEVICE_ void tsr_tma_store_wait() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

#endif
#endif
