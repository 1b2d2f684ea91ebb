/* tsr_launch and tsr_index_launch. The work is in replay/ and launch/. */
#include "runtime/api/api.h"
#include "runtime/profile/profile.h"

static inline tsr_status launch(tsr_runtime *rt, const tsr_launch_desc *desc, bool is_index) {
    tsr_site site = descriptor_site((const tsr_header *)desc);
    tsr_status status = is_index ? api_begin_replayable(rt, site) : api_begin(rt, site);
    tsr_launch_desc current;
    if (!status && (!desc || desc->header.size != sizeof *desc)) {
        status = descriptor_read(rt, (const tsr_header *)desc, &current, sizeof current);
        current.header.size = sizeof current;
        desc = &current;
    }
    if (!status) status = is_index ? launch_index(rt, desc) : launch_single(rt, desc);
    return status ? status : api_end(rt);
}

__attribute__((noinline)) static tsr_status
launch_profiled(tsr_runtime *rt, const tsr_launch_desc *desc, bool is_index) {
    struct profiled_launch profiled = profile_launch_begin(rt, desc);
    tsr_status status = launch(rt, desc, is_index);
    profile_launch_end(rt, profiled);
    return status;
}

tsr_status(tsr_launch)(tsr_runtime *rt, const tsr_launch_desc *desc) {
    return rt && rt->recorder ? launch_profiled(rt, desc, false) : launch(rt, desc, false);
}

tsr_status(tsr_index_launch)(tsr_runtime *rt, const tsr_launch_desc *desc) {
    return rt && rt->recorder ? launch_profiled(rt, desc, true) : launch(rt, desc, true);
}

tsr_status launch_within_call(tsr_runtime *rt, const tsr_launch_desc *desc, bool is_index) {
    struct profiled_launch profiled =
        rt->recorder ? profile_launch_begin(rt, desc) : (struct profiled_launch){0};
    tsr_status status = is_index ? launch_index(rt, desc) : launch_single(rt, desc);
    profile_launch_end(rt, profiled);
    return status;
}

tsr_status launch_own(tsr_runtime *rt, tsr_site site, tsr_task_desc task, tsr_value args,
                      const tsr_access *accesses, size_t count) {
    task.header = (tsr_header){sizeof task, site};
    tsr_launch_desc desc = {.header = {sizeof desc, site},
                            .task = (tsr_task_create)(rt, &task),
                            .args = tsr_per_rank(args),
                            .access = TSR_ARRAY(accesses, count)};
    return accesses->target.partition ? (tsr_index_launch)(rt, &desc) : (tsr_launch)(rt, &desc);
}
