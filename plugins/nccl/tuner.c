/* The symbol by which NCCL finds a tuner. It is in a file of its own so that the library exports
 * only tsr_*. device/cuda/nccl_tuner.c stores the real functions here. A process that merely
 * inherits NCCL_TUNER_PLUGIN keeps the ones below, which leave every choice to NCCL. */

static int succeed(void) {
    return 0;
}

struct {
    const char *name;
    int (*functions[3])(void);
} ncclTunerPlugin_v4 = {"tessera", {succeed, succeed, succeed}};
