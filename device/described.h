/* Descriptions of machines that are not present, on which dry runs plan. */
#pragma once

#include "base/base.h"
#include <tsr_mapper.h>

/* Some hosts that are alike. */
struct host_kind {
    int count;
    int per_clique; /* hosts whose GPUs share an NVLink fabric; XGMI stays within a host */
    int ranks;      /* on each */
    int cores, numa_nodes;
    int gpus, gpu_arch;
    int64_t gpu_memory;
    tsr_processor gpu_processor; /* if it has GPUs */
};

struct links {
    tsr_link memory, nvlink, network;
};

struct described_machine {
    VEC(struct host_kind) kinds;
    struct links links;
};

/* Sets what follows from the back end and the architecture alone. */
void gpu_info_complete(tsr_gpu_info *info, tsr_processor processor, int arch);

/* The advertised or usual speeds of such hardware. Nothing is measured. */
struct links links_nominal(tsr_processor processor, int gpu_arch);
double xgmi_speed(int gpu_arch, int links); /* with none, that of PCIe */

struct short_text arch_name(tsr_processor processor, int arch); /* sm_90, gfx942 or OpenCL 3.0 */
int gfx_number(const char *name); /* 0x942 for "gfx942"; 0 if it is no such name */

/* A machine of one host. */
struct described_machine described_host(struct host_kind host);

/* Takes the name of a built-in machine, or a path. An error's text does not repeat the name. */
tsr_status described_find(struct described_machine *machine, const char *name, struct error *error);

/* To and from the text of a machine file. The caller frees the text. */
tsr_status described_parse(struct described_machine *machine, const char *text,
                           struct error *error);
char *described_text(const struct described_machine *machine);
void described_free(struct described_machine *machine);

/* How many ranks fit. Ranks fill the hosts in order. A machine of one host takes any number, as
 * tsr-launch does. */
int64_t described_room(const struct described_machine *machine);
int described_host_count(const struct described_machine *machine, int rank_count); /* in use */

/* Where a rank would run. */
struct rank_position {
    const struct host_kind *kind;
    int host, clique;
    int local_rank, local_count;
    int cores;
    int numa_node; /* -1 if its cores are on several */
};

struct rank_position described_position(const struct described_machine *machine, int rank,
                                        int rank_count);
