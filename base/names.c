/* The tables of names. */
#include "base/names.h"

const char *collective_name(tsr_collective kind) {
    static const char *const names[COLLECTIVE_KINDS] = {
        [TSR_ALL_REDUCE] = "all_reduce", [TSR_REDUCE_SCATTER] = "reduce_scatter",
        [TSR_ALL_GATHER] = "all_gather", [TSR_ALL_TO_ALL] = "all_to_all",
        [TSR_BROADCAST] = "broadcast",   [TSR_REDUCE_TO_ONE] = "reduce",
        [TSR_SCATTER] = "scatter",       [TSR_GATHER] = "gather",
    };
    return (unsigned)kind < COLLECTIVE_KINDS ? names[kind] : NULL;
}

const char *algorithm_name(tsr_algorithm algorithm) {
    static const char *const names[ALGORITHM_KINDS] = {
        [TSR_ALGORITHM_DIRECT] = "direct",       [TSR_ALGORITHM_RING] = "ring",
        [TSR_ALGORITHM_TREE] = "tree",           [TSR_ALGORITHM_HALVING] = "halving",
        [TSR_ALGORITHM_TWO_LEVEL] = "two_level", [TSR_ALGORITHM_NCCL] = "nccl",
        [TSR_ALGORITHM_NVLS] = "nvls",
    };
    return (unsigned)algorithm < ALGORITHM_KINDS ? names[algorithm] : NULL;
}

const char *privilege_name(tsr_privilege privilege) {
    static const char *const names[] = {"", "READ", "WRITE", "READ_WRITE", "REDUCE", "APPEND"};
    return names[(unsigned)privilege <= TSR_PRIVILEGE_APPEND ? privilege : 0];
}
