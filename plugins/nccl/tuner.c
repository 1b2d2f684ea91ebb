/* The name by which NCCL finds a tuner. It has a file of its own so that the library exports only
 * tsr_*. transport/nccl_tuner.c puts in the real functions. A process that merely inherits
 * NCCL_TUNER_PLUGIN keeps these, which leave every choice to NCCL. */

static int succeed(void) {
    return 0;
}

struct {
    const char *name;
    int (*functions[3])(void);
} ncclTunerPlugin_v4 = {"tessera", {succeed, succeed, succeed}};
