/* The part of PMIx's ABI that Tessera uses, which has not changed since PMIx 2. The library is
 * loaded at run time. tests/mpi/test_abi.c compares these declarations with PMIx's own header. */
#pragma once

#include "base/library.h"

enum { PMI_BOOL = 1, PMI_UINT32 = 14, PMI_BYTES = 27, PMI_GLOBAL = 3 };
enum { PMI_LOST_CONNECTION = -61, PMI_LOST_SERVER = -101 /* the same, before version 4 */ };
#define PMI_EVERY_RANK (UINT32_MAX - 1)
#define PMI_JOB_SIZE "pmix.job.size"
#define PMI_COLLECT "pmix.collect"

struct pmi_process {
    char space[256];
    uint32_t rank;
};

struct pmi_value {
    uint16_t type;
    union {
        bool flag;
        uint32_t number;
        struct {
            char *data;
            size_t size;
        } bytes;
        char largest[24];
    };
};

struct pmi_info {
    char key[512];
    uint32_t flags;
    struct pmi_value value;
};

// clang-format off
#define PMI_CALLS(X) \
    X(int, PMIx_Init, (struct pmi_process *self, struct pmi_info *infos, size_t count)) \
    X(int, PMIx_Finalize, (const struct pmi_info *infos, size_t count)) \
    X(int, PMIx_Put, (uint8_t scope, const char *key, struct pmi_value *value)) \
    X(int, PMIx_Commit, (void)) \
    X(int, PMIx_Fence, (const struct pmi_process *processes, size_t process_count, \
                        const struct pmi_info *infos, size_t count)) \
    X(int, PMIx_Get, (const struct pmi_process *process, const char *key, \
                      const struct pmi_info *infos, size_t count, struct pmi_value **value)) \
    X(int, PMIx_Register_event_handler, (int *codes, size_t code_count, struct pmi_info *infos, \
                                         size_t count, void (*handler)(void), \
                                         void (*registered)(void), void *argument)) \
    X(const char *, PMIx_Error_string, (int status))
// clang-format on

struct pmi_calls {
    PMI_CALLS(LIBRARY_FIELD)
};
