/* Where our choices differ from UCX's defaults, under any launcher. The user's UCX_* outrank them.
 */
#pragma once

#include "transport/job/job.h"

#include <ucp/api/ucp.h>

void ucx_configure(ucp_config_t *config, const struct job_info *job);
