/* A model of an AMD GPU, which runs generated HIP on the CPU.
 *
 * The host's C++ compiler builds the unchanged source, with hip_on_host.hpp in place of hiprtc's
 * header. wavefronts.c runs each thread of a block as a fiber. A thread runs alone until it comes
 * to a shuffle, an MFMA or a barrier, and a wavefront runs alone until it comes to a barrier. So a
 * missing barrier gives wrong results, and lanes that part at a shuffle end the process.
 *
 * Programs that are linked with --wrap=cpu_target use the model as their variant "cpu", if
 * TILE_TEST_HIP names a GPU, as in "942". TILE_TEST_HIPRTC has hiprtc compile each source too. */
#pragma once

enum mfma_type { MFMA_F16, MFMA_BF16, MFMA_F32, MFMA_F64 };

/* What a kernel needs from the model. */
struct wavefronts {
    struct {
        unsigned x;
    } thread, block, blocks;
    void (*sync)(void);
    void (*shuffle)(void *value, unsigned size, unsigned from_lane);
    /* Takes this lane's registers of A, B and C, and replaces the last by those of D. */
    void (*mfma)(enum mfma_type type, const void *a, const void *b, void *c);
    void (*touch)(unsigned offset, unsigned size); /* of shared memory */
    void (*fail)(const char *text, const char *file, int line);
};

/* The number of MFMA instructions that the model has run. */
extern long wavefronts_mfma_count;

/* The most ways of any bank conflict, among the quads that whole wavefronts have moved to or from
 * the operands of MFMA. */
extern int wavefronts_worst_conflict;
