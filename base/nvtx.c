/* The NVTX library finds the profiler through NVTX_INJECTION64_PATH, which this file also reads.
 * The library is never unloaded, since the profiler keeps pointers into it. */
#include "base/nvtx.h"

#include "base/memory.h"
#include "base/names.h"

#include <dlfcn.h>
#include <stdio.h>

#define NESTED UINT64_MAX

struct nvtx {
    int (*push)(const char *text);
    int (*pop)(void);
    uint64_t (*start)(const char *text);
    void (*end)(uint64_t range);
};

bool nvtx_is_wanted(void) {
    const char *tool = getenv("NVTX_INJECTION64_PATH");
    return tool && *tool;
}

static bool load(struct nvtx *nvtx, const char *name) {
    void *library = dlopen(name, RTLD_NOW | RTLD_NODELETE);
    if (!library) return false;
    *(void **)&nvtx->push = dlsym(library, "nvtxRangePushA");
    *(void **)&nvtx->pop = dlsym(library, "nvtxRangePop");
    *(void **)&nvtx->start = dlsym(library, "nvtxRangeStartA");
    *(void **)&nvtx->end = dlsym(library, "nvtxRangeEnd");
    dlclose(library);
    return nvtx->push && nvtx->pop && nvtx->start && nvtx->end;
}

struct nvtx *nvtx_open(void) {
    static const char *const names[] = {"libnvtx3interop.so.1", "libnvToolsExt.so.1",
                                        "/usr/local/cuda/lib64/libnvtx3interop.so.1",
                                        "/usr/local/cuda/lib64/libnvToolsExt.so.1"};
    if (!nvtx_is_wanted()) return NULL;
    struct nvtx *nvtx = NEW(struct nvtx);
    for (size_t n = 0; n < sizeof names / sizeof *names; n++)
        if (load(nvtx, names[n])) return nvtx;
    fprintf(stderr,
            "tessera: there will be no NVTX ranges: neither %s nor %s was found; add the CUDA "
            "toolkit's lib64 to LD_LIBRARY_PATH\n",
            names[0], names[1]);
    free(nvtx);
    return NULL;
}

uint64_t nvtx_begin(const struct nvtx *nvtx, const char *name, const struct record *record) {
    char text[400];
    const char *collective = collective_name((tsr_collective)record->detail);
    if (record->kind == RECORD_SEND || record->kind == RECORD_RECEIVE) {
        snprintf(text, sizeof text, "%s of %s, %s rank %u", collective ? collective : "transfer",
                 name, record->kind == RECORD_SEND ? "to" : "from", record->peer);
        return nvtx->start(text);
    }
    const char *what = record->kind == RECORD_LAUNCH ? "launch"
                       : record->kind == RECORD_COPY ? copy_name(record->detail)
                       : record->kind == RECORD_CCL  ? (collective ? collective : "transfer")
                                                     : NULL;
    if (what) snprintf(text, sizeof text, "%s of %s", what, name);
    nvtx->push(what ? text : name);
    return NESTED;
}

void nvtx_end(const struct nvtx *nvtx, uint64_t range) {
    if (range == NESTED)
        nvtx->pop();
    else
        nvtx->end(range);
}
