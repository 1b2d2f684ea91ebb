/* tsr-info: the machine as the runtime sees it, the settings and the installed mappers.
 * It only looks: it joins no job, and connects to nothing. */
#include "device/device.h"
#include "mapper/mapper.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <ucp/api/ucp.h>
#include <uct/api/uct.h>
#include <unistd.h>

enum { STATUS_USAGE = 2 };

__attribute__((format(printf, 2, 3))) static void row(const char *label, const char *format, ...) {
    va_list args;
    va_start(args, format);
    printf("  %-14s ", label);
    vprintf(format, args);
    putchar('\n');
    va_end(args);
}

static double gibibytes(uint64_t bytes) {
    return (double)bytes / (double)(1 << 30);
}

static tsr_status show_host(const struct settings *settings, struct error *error) {
    char name[HOST_NAME_MAX + 1] = "";
    gethostname(name, sizeof name - 1);
    printf("\nHost %s\n", name);

    struct topology *topology = topology_open(error);
    if (!topology) return error->status;
    const struct topology_info *info = topology_describe(topology);
    if (*info->model) row("processor", "%s", info->model);
    row("cores", "%d in the affinity mask, on %d physical", info->cores, info->physical_cores);
    if (info->quota) row("CPU quota", "%d, from the cgroup", info->quota);
    row("usable cores", "%d", info->usable);
    row("workers", "%d for a program started alone",
        settings->workers ? settings->workers : info->usable);

    uint64_t memory = 0;
    for (int n = 0; n < info->node_count; n++)
        memory += info->nodes[n].memory;
    row("memory", "%.1f GiB", gibibytes(memory));
    for (const struct topology_node *node = info->nodes; node < info->nodes + info->node_count;
         node++)
        row("NUMA node", "%d: %.1f GiB, cores %s", node->index, gibibytes(node->memory),
            *node->cores ? node->cores : "none");
    topology_close(topology);
    return TSR_OK;
}

static void show_domain(uct_component_h component, const char *name) {
    uct_md_config_t *config;
    if (uct_md_config_read(component, NULL, NULL, &config) != UCS_OK) return;
    uct_md_h domain;
    ucs_status_t status = uct_md_open(component, name, config, &domain);
    uct_config_release(config);
    if (status != UCS_OK) return;

    uct_tl_resource_desc_t *transports;
    unsigned count;
    if (uct_md_query_tl_resources(domain, &transports, &count) == UCS_OK) {
        for (unsigned t = 0; t < count; t++)
            row("transport", "%s on %s", transports[t].tl_name, transports[t].dev_name);
        uct_release_tl_resource_list(transports);
    }
    uct_md_close(domain);
}

static void show_component(uct_component_h component) {
    uct_component_attr_t about = {.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
    if (uct_component_query(component, &about) != UCS_OK) return;
    about.field_mask |= UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    about.md_resources = NEW_ARRAY(uct_md_resource_desc_t, about.md_resource_count);
    if (uct_component_query(component, &about) == UCS_OK)
        for (unsigned d = 0; d < about.md_resource_count; d++)
            show_domain(component, about.md_resources[d].md_name);
    free(about.md_resources);
}

static void show_network(void) {
    printf("\nUCX %s\n", ucp_get_version_string());
    uct_component_h *components;
    unsigned count;
    if (uct_query_components(&components, &count) == UCS_OK) {
        for (unsigned c = 0; c < count; c++)
            show_component(components[c]);
        uct_release_component_list(components);
    }
    const char *const limits[] = {"UCX_TLS", "UCX_NET_DEVICES"};
    for (size_t l = 0; l < COUNT_OF(limits); l++) {
        const char *value = getenv(limits[l]);
        if (value) row("limited by", "%s=%s", limits[l], value);
    }
}

static void show_device(const struct device *gpu) {
    const struct device_info *info = &gpu->info;
    row("visible", "%d", info->count);
    row("first", "%s%s", info->name, info->limits.is_cpu ? ", which is no GPU" : "");
    if (gpu->backend->processor == TSR_PROCESSOR_CUDA)
        row("capability", "%d.%d", info->arch / 10, info->arch % 10);
    if (gpu->backend->processor == TSR_PROCESSOR_HIP)
        row("architecture", "%s", arch_name(TSR_PROCESSOR_HIP, info->arch).text);
    row("memory", "%.1f GiB", gibibytes(info->memory));
    if (info->link_speed > 0) row("links", "%.0f GB/s to the other GPUs", info->link_speed / 1e9);
    if (!info->limits.has_f64) row("lacks", "f64 in kernels");
    row("driver", "%s", info->driver_name);
}

/* Returns the GPU that a program would use, or NULL. */
static struct device *show_gpus(const struct settings *settings) {
    struct device *used = NULL;
    for (const struct backend *const *backend = gpu_backends; *backend; backend++) {
        printf("\nGPUs through %s\n", (*backend)->name);
        struct error why;
        struct device *gpu = backend_open(*backend, settings, 0, &why);
        if (!gpu)
            row("not in use", "%s", why.text);
        else if (used)
            row("not in use", "%s comes first; TSR_GPU can name another", used->backend->name);
        else
            row("in use", "TSR_GPU is %s", gpu_mode_name(settings->gpu));
        if (gpu) show_device(gpu);
        if (used)
            device_close(gpu);
        else
            used = gpu;
    }
    if (!used && settings->gpu >= GPU_ON)
        row("note", "TSR_GPU is %s, so tsr_init will fail", gpu_mode_name(settings->gpu));
    return used;
}

static void show_ccl(const struct settings *settings, const struct device *gpu) {
    printf("\n%s\n", gpu && gpu->backend->processor == TSR_PROCESSOR_HIP ? "RCCL" : "NCCL");
    struct error why = {.text = "no GPU is in use"};
    struct ccl *ccl = NULL;
    if (settings->nccl == NCCL_OFF)
        error_format(&why, TSR_OK, "TSR_NCCL is off");
    else if (gpu)
        ccl = ccl_open(gpu->backend, &(struct ccl_setup){.one_host = true}, &why);
    if (!ccl) {
        row("not in use", "%s", why.text);
        return;
    }
    int version = ccl->version;
    row("version", "%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
    if (settings->nccl == NCCL_SHARED)
        row("in use", "between ranks, even those that share a GPU");
    else
        row("in use", "if each rank has its own GPU (%d here), or with TSR_NCCL=shared",
            gpu->info.count);
    ccl_close(ccl);
}

static void show_settings(void) {
    printf("\nSettings\n");
    for (const struct setting *setting = setting_table; setting->name; setting++) {
        const char *fallback = *setting->fallback ? setting->fallback : "none";
        const char *value = getenv(setting->name);
        if (value && *value)
            row(setting->name, "%s (default: %s)", value, fallback);
        else
            row(setting->name, "%s (default)", fallback);
        row("", "%s", setting->help);
        if (setting->kind == SETTING_CHOICE) row("", "one of %s", setting->choices);
        if (setting->kind == SETTING_NUMBER)
            row("", "from %d to %d", setting->least, setting->most);
    }
}

static void show_mappers(void) {
    struct plugin_list list = plugin_list_read();
    printf("\nMappers in %s\n", list.directory);
    VEC_EACH(name, &list.names)
        printf("  %s\n", *name);
    if (!list.names.count) printf("  none\n");
    plugin_list_free(&list);
}

/* With a bad setting no program would start, so only the settings are worth showing. */
static tsr_status show_all(struct error *error) {
    puts("Tessera " TESSERA_VERSION);
    struct settings settings;
    settings_warn_of_unknown("tsr-info");
    if (settings_read(&settings, error) || show_host(&settings, error)) {
        show_settings();
        return error->status;
    }
    show_network();
    struct device *gpu = show_gpus(&settings);
    show_ccl(&settings, gpu);
    device_close(gpu);
    show_settings();
    show_mappers();
    return TSR_OK;
}

static tsr_status show_machine_file(struct error *error) {
    struct settings settings;
    struct topology *topology = settings_read(&settings, error) ? NULL : topology_open(error);
    if (!topology) return error->status;
    const struct topology_info *info = topology_describe(topology);
    struct host_kind host = {.cores = info->usable, .numa_nodes = (int)max64(info->node_count, 1)};
    topology_close(topology);

    struct device *gpu = device_open_gpu(&settings, 0, error);
    if (gpu) {
        host.gpus = gpu->info.count;
        host.gpu_arch = gpu->info.arch;
        host.gpu_processor = gpu->backend->processor;
        host.gpu_memory = (int64_t)gpu->info.memory;
        device_close(gpu);
    }
    struct described_machine machine = described_host(host);
    char *text = described_text(&machine);
    puts(text);
    free(text);
    described_free(&machine);
    return TSR_OK;
}

static int answer_option(const char *option) {
    if (!strcmp(option, "--version")) {
        puts("tsr-info " TESSERA_VERSION);
        return 0;
    }
    if (!strcmp(option, "--help") || !strcmp(option, "-h")) {
        puts("Usage: tsr-info [--machine | --help | --version]\n"
             "Shows this host as Tessera sees it, every TSR_* setting, and the installed mappers.\n"
             "\n"
             "      --machine  print the host as a file for tsr-launch --dry-run --machine\n"
             "  -h, --help     show this help\n"
             "      --version  show the version");
        return 0;
    }
    fprintf(stderr, "tsr-info: unknown argument \"%s\" (see tsr-info --help)\n", option);
    return STATUS_USAGE;
}

int main(int argc, char **argv) {
    bool as_file = argc > 1 && !strcmp(argv[1], "--machine");
    if (argc > 1 + as_file) return answer_option(argv[1 + as_file]);

    struct error error;
    tsr_status status = as_file ? show_machine_file(&error) : show_all(&error);
    if (fflush(stdout) && !status)
        status = error_set(&error, TSR_ERROR_FILE, "cannot write: %s", strerror(errno));
    if (status) fprintf(stderr, "tsr-info: %s\n", error.text);
    return status ? 1 : 0;
}
