/* The steps that tsr_file_describe, tsr_load and tsr_save share. */
#include "runtime/storage/file_call.h"

#include <limits.h>
#include <stdio.h>

static tsr_status check_path(const struct file_call *request) {
    const char *path = request->desc.path;
    struct error error;
    if (!path || !*path)
        error_format(&error, TSR_ERROR_ARGUMENT, "cannot %s a file: .path is %s", request->verb,
                     path ? "empty" : "missing");
    else if (strlen(path) >= PATH_MAX)
        error_format(&error, TSR_ERROR_ARGUMENT, "cannot %s %.40s...: a path has at most %d bytes",
                     request->verb, path, PATH_MAX - 1);
    else
        return TSR_OK;
    return client_refuse(request->info.rt, request->desc.header.site, &error);
}

tsr_status file_call_begin(struct file_call *request, const char *verb, tsr_runtime *rt,
                           const tsr_file_desc *desc) {
    *request = (struct file_call){.verb = verb, .info.rt = rt};
    tsr_status status =
        client_begin(rt, (const tsr_header *)desc, &request->desc, sizeof request->desc);
    return status != TSR_OK ? status : check_path(request);
}

tsr_status file_call_begin_target(struct file_call *request, const char *verb, tsr_target target,
                                  const tsr_file_desc *desc) {
    *request = (struct file_call){.verb = verb, .target = target};
    tsr_status status = client_begin_target(target, (const tsr_header *)desc, &request->desc,
                                            sizeof request->desc, &request->info);
    if (status == TSR_OK) status = check_path(request);
    if (status != TSR_OK) return status;

    request->dtype = tsr_region_dtype(request->info.region);
    request->origin = tsr_region_lo(request->info.region);
    request->shape = tsr_region_hi(request->info.region);
    for (int d = 0; d < request->shape.count; d++)
        request->shape.at[d] -= request->origin.at[d];
    if (request->info.complete) return TSR_OK;

    struct error error;
    error_format(&error, TSR_ERROR_ARGUMENT, "the pieces do not cover region \"%s\"",
                 request->info.name);
    return file_call_refuse(request, &error);
}

static void name_file(const struct file_call *request, struct error *error) {
    error_prefix(error, "cannot %s %.1024s: ", request->verb, request->desc.path);
}

tsr_status file_call_refuse(const struct file_call *request, struct error *error) {
    name_file(request, error);
    return client_refuse(request->info.rt, request->desc.header.site, error);
}

tsr_status file_call_agree(const struct file_call *request, struct error *error,
                           struct digest digest) {
    struct error mismatch;
    error_format(&mismatch, TSR_ERROR_FILE, "the ranks do not all name or see the same file");
    name_file(request, &mismatch);
    if (error->status != TSR_OK) name_file(request, error);
    return client_agree(request->info.rt, request->desc.header.site, error,
                        digest_string(digest, request->desc.path), mismatch.text);
}

tsr_status file_call_launch(const struct file_call *request, tsr_task_desc task,
                            tsr_privilege privilege, tsr_value args) {
    tsr_runtime *rt = request->info.rt;
    tsr_site site = request->desc.header.site;
    task.header = (tsr_header){sizeof task, site};
    tsr_access access = {.target = request->target, .privilege = privilege};
    tsr_launch_desc launch = {.header = {sizeof launch, site},
                              .task = (tsr_task_create)(rt, &task),
                              .args = args,
                              .access = TSR_ARRAY(&access, 1)};
    return request->target.partition ? (tsr_index_launch)(rt, &launch) : (tsr_launch)(rt, &launch);
}
