/* Machine files, the built-in machines, and where a job's ranks would run on them. */
#include "device/described.h"

#include "base/text.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>

/* Version 2 adds GPUs other than NVIDIA's. A file is written in version 1 if that will do. */
enum { FORMAT_VERSION = 2, MOST_KINDS = 256, MOST_OF_ANY = 1 << 20, LEAST_ARCH = 30 };
enum { MI200 = 0x90a, MI300 = 0x940, FIRST_RDNA = 0x1000 }; /* AMD's architectures */
static const char FORMAT_KEY[] = "tessera_machine";
static const double GIGA = 1e9, MICRO = 1e-6;

void gpu_info_complete(tsr_gpu_info *info, tsr_processor processor, int arch) {
    info->processor = processor;
    info->arch = arch;
    info->warp = processor == TSR_PROCESSOR_OPENCL                     ? 1
                 : processor == TSR_PROCESSOR_HIP && arch < FIRST_RDNA ? 64
                                                                       : 32;
    info->threads = 1024;
    info->argument_bytes = 4096;
    info->has_f64 = info->has_atomics64 = true;
}

struct short_text arch_name(tsr_processor processor, int arch) {
    struct short_text name;
    if (processor == TSR_PROCESSOR_OPENCL)
        snprintf(name.text, sizeof name.text, "OpenCL %d.%d", arch / 10, arch % 10);
    else
        snprintf(name.text, sizeof name.text, processor == TSR_PROCESSOR_HIP ? "gfx%x" : "sm_%d",
                 arch);
    return name;
}

int gfx_number(const char *name) {
    if (strncmp(name, "gfx", strlen("gfx")) != 0) return 0;
    const char *digits = name + strlen("gfx");
    size_t count = strspn(digits, "0123456789abcdef");
    return count >= 3 && count <= 4 && !digits[count] ? (int)strtol(digits, NULL, 16) : 0;
}

double xgmi_speed(int gpu_arch, int links) {
    return (!links ? 25 : links * (gpu_arch >= MI300 ? 64 : 50)) * GIGA;
}

struct links links_nominal(tsr_processor processor, int gpu_arch) {
    double nvlink = gpu_arch >= 100 ? 900 : gpu_arch >= 90 ? 450 : gpu_arch >= 80 ? 300 : 150;
    struct links links = {.memory = {10 * GIGA, 1 * MICRO},
                          .nvlink = {nvlink * GIGA, 2 * MICRO},
                          .network = {(gpu_arch >= 90 ? 50 : 12.5) * GIGA, 5 * MICRO}};
    if (processor != TSR_PROCESSOR_HIP && processor != TSR_PROCESSOR_OPENCL) return links;
    int xgmi = gpu_arch >= FIRST_RDNA ? 0 : gpu_arch >= MI300 ? 7 : gpu_arch == MI200 ? 3 : 0;
    links.nvlink.bytes_per_second = xgmi_speed(gpu_arch, xgmi);
    links.network.bytes_per_second = (xgmi == 7 ? 50 : 12.5) * GIGA;
    return links;
}

struct described_machine described_host(struct host_kind host) {
    struct described_machine machine = {.links = links_nominal(host.gpu_processor, host.gpu_arch)};
    host.count = host.per_clique = 1;
    host.ranks = host.gpus ? host.gpus : 1;
    VEC_PUSH(&machine.kinds, host);
    return machine;
}

/* Each name stands for one clique, and "nvl72x4" or "mi300xx4" for four. */
static const struct built_in {
    const char *name;
    struct host_kind host;
} built_in[] = {
    {"nvl72",
     {.per_clique = 18,
      .cores = 144,
      .numa_nodes = 2,
      .gpus = 4,
      .gpu_arch = 100,
      .gpu_memory = 186000000000,
      .gpu_processor = TSR_PROCESSOR_CUDA}},
    {"mi300x",
     {.per_clique = 1,
      .cores = 128,
      .numa_nodes = 2,
      .gpus = 8,
      .gpu_arch = 0x942,
      .gpu_memory = 192000000000,
      .gpu_processor = TSR_PROCESSOR_HIP}},
};

void described_free(struct described_machine *machine) {
    VEC_FREE(&machine->kinds);
}

/* ---- Reading ---- */

/* Each reader takes its key out of the object, so that what is left is unknown. */
static tsr_status check_empty(json_t *object, struct error *error) {
    if (!json_object_size(object)) return TSR_OK;
    return error_set(error, TSR_ERROR_FILE, "there is no such key as \"%.100s\"",
                     json_object_iter_key(json_object_iter(object)));
}

/* Leaves the value alone if the key is absent. */
static tsr_status take_number(json_t *object, const char *key, double least, double *value,
                              struct error *error) {
    const json_t *given = json_object_get(object, key);
    if (!given) return TSR_OK;
    *value = json_number_value(given);
    if (!json_is_number(given) || *value < least || *value > MOST_OF_ANY)
        return error_set(error, TSR_ERROR_FILE, "\"%s\" must be a number from %g to %d", key, least,
                         MOST_OF_ANY);
    json_object_del(object, key);
    return TSR_OK;
}

static tsr_status take_count(json_t *object, const char *key, int least, int *count,
                             struct error *error) {
    double value = *count;
    if (take_number(object, key, least, &value, error)) return error->status;
    *count = (int)value;
    if (*count == value) return TSR_OK;
    return error_set(error, TSR_ERROR_FILE, "\"%s\" must be a whole number", key);
}

/* A number is CUDA's. */
static tsr_status take_arch(json_t *object, struct host_kind *kind, struct error *error) {
    const char *name = json_string_value(json_object_get(object, "gpu_arch"));
    kind->gpu_processor = TSR_PROCESSOR_CUDA;
    if (!name) return take_count(object, "gpu_arch", 0, &kind->gpu_arch, error);
    kind->gpu_processor = gfx_number(name) ? TSR_PROCESSOR_HIP : TSR_PROCESSOR_OPENCL;
    kind->gpu_arch = gfx_number(name);
    for (int version = 12; !kind->gpu_arch && version < 100; version++)
        if (!strcmp(name, arch_name(TSR_PROCESSOR_OPENCL, version).text)) kind->gpu_arch = version;
    json_object_del(object, "gpu_arch");
    if (kind->gpu_arch) return TSR_OK;
    return error_set(
        error, TSR_ERROR_FILE,
        "\"gpu_arch\" must be a number such as 90, or a name such as \"gfx942\" or \"OpenCL 3.0\"");
}

static tsr_status read_kind(json_t *object, struct host_kind *kind, struct error *error) {
    *kind = (struct host_kind){.count = 1, .per_clique = 1, .cores = 1, .numa_nodes = 1};
    double gigabytes = 0;
    if (!json_is_object(object)) return error_set(error, TSR_ERROR_FILE, "it must be an object");
    if (take_count(object, "count", 1, &kind->count, error) ||
        take_count(object, "per_clique", 1, &kind->per_clique, error) ||
        take_count(object, "ranks", 1, &kind->ranks, error) ||
        take_count(object, "cores", 1, &kind->cores, error) ||
        take_count(object, "numa_nodes", 1, &kind->numa_nodes, error) ||
        take_count(object, "gpus", 0, &kind->gpus, error) || take_arch(object, kind, error) ||
        take_number(object, "gpu_gigabytes", 0, &gigabytes, error) || check_empty(object, error))
        return error->status;

    kind->gpu_memory = (int64_t)(gigabytes * GIGA);
    if (!kind->ranks) kind->ranks = kind->gpus ? kind->gpus : 1;
    if (!kind->gpus != !kind->gpu_arch || !kind->gpus != !kind->gpu_memory)
        return error_set(error, TSR_ERROR_FILE,
                         "give all of \"gpus\", \"gpu_arch\" and \"gpu_gigabytes\", or none");
    if (kind->gpus && kind->gpu_processor == TSR_PROCESSOR_CUDA && kind->gpu_arch < LEAST_ARCH)
        return error_set(
            error, TSR_ERROR_FILE,
            "\"gpu_arch\" is %d, but it is ten times the compute capability: 90 for 9.0",
            kind->gpu_arch);
    if (!kind->gpus && kind->per_clique > 1)
        return error_set(error, TSR_ERROR_FILE, "hosts with no GPUs are in no clique");
    return TSR_OK;
}

static tsr_status take_link(json_t *links, const char *key, tsr_link *link, struct error *error) {
    json_t *object = json_object_get(links, key);
    if (!object) return TSR_OK;
    double speed = link->bytes_per_second / GIGA;
    double latency = link->latency_seconds / MICRO;
    if (!json_is_object(object))
        return error_set(error, TSR_ERROR_FILE, "link \"%s\" must be an object", key);
    if (take_number(object, "gigabytes_per_second", 1e-6, &speed, error) ||
        take_number(object, "latency_microseconds", 0, &latency, error) ||
        check_empty(object, error))
        return error_prefix(error, "link \"%s\": ", key);
    *link = (tsr_link){speed * GIGA, latency * MICRO};
    json_object_del(links, key);
    return TSR_OK;
}

static tsr_status read_machine(json_t *root, struct described_machine *machine,
                               struct error *error) {
    const json_t *version = json_object_get(root, FORMAT_KEY);
    if (!json_is_number(version))
        return error_set(error, TSR_ERROR_FILE,
                         "it has no \"%s\" version; tsr-info --machine writes such a file",
                         FORMAT_KEY);
    if (json_number_value(version) != 1 && json_number_value(version) != FORMAT_VERSION)
        return error_set(error, TSR_ERROR_FILE,
                         "it has format version %g, and Tessera %s reads 1 and %d",
                         json_number_value(version), TESSERA_VERSION, FORMAT_VERSION);

    const json_t *hosts = json_object_get(root, "hosts");
    if (json_array_size(hosts) < 1 || json_array_size(hosts) > MOST_KINDS)
        return error_set(error, TSR_ERROR_FILE, "\"hosts\" must be a list of 1 to %d kinds of host",
                         MOST_KINDS);
    struct host_kind newest = {0};
    for (size_t k = 0; k < json_array_size(hosts); k++) {
        struct host_kind kind;
        if (read_kind(json_array_get(hosts, k), &kind, error))
            return error_prefix(error, "item %zu of \"hosts\": ", k);
        VEC_PUSH(&machine->kinds, kind);
        if (kind.gpu_arch > newest.gpu_arch) newest = kind;
    }

    json_t *links = json_object_get(root, "links");
    machine->links = links_nominal(newest.gpu_processor, newest.gpu_arch);
    if (links && !json_is_object(links))
        return error_set(error, TSR_ERROR_FILE, "\"links\" must be an object");
    if (take_link(links, "memory", &machine->links.memory, error) ||
        take_link(links, "nvlink", &machine->links.nvlink, error) ||
        take_link(links, "xgmi", &machine->links.nvlink, error) ||
        take_link(links, "network", &machine->links.network, error) || check_empty(links, error))
        return error->status;
    json_object_del(root, FORMAT_KEY);
    json_object_del(root, "hosts");
    json_object_del(root, "links");
    return check_empty(root, error);
}

tsr_status described_parse(struct described_machine *machine, const char *text,
                           struct error *error) {
    *machine = (struct described_machine){0};
    text += text_mark_size(text);
    json_error_t problem;
    json_t *root = json_loads(text, JSON_REJECT_DUPLICATES, &problem);
    if (!root)
        return error_set(error, TSR_ERROR_FILE, "it is not JSON in UTF-8: line %d: %s",
                         problem.line, problem.text);
    tsr_status status = read_machine(root, machine, error);
    json_decref(root);
    if (status) described_free(machine);
    return status;
}

static tsr_status read_file(struct described_machine *machine, const char *path,
                            struct error *error) {
    enum { LONGEST = 1 << 20 };
    FILE *file = fopen(path, "re");
    if (!file)
        return error_set(error, TSR_ERROR_FILE,
                         "it is not nvl72, nvl72x4, mi300x or the like, nor a file to read: %s",
                         strerror(errno));
    char *text = NEW_ARRAY(char, LONGEST + 1);
    size_t size = fread(text, 1, LONGEST, file);
    tsr_status status;
    if (ferror(file))
        status = error_set(error, TSR_ERROR_FILE, "cannot read it: %s", strerror(errno));
    else if (size == LONGEST || strlen(text) < size)
        status = error_set(error, TSR_ERROR_FILE, "it is not JSON in UTF-8, of under 1 MiB");
    else
        status = described_parse(machine, text, error);
    fclose(file);
    free(text);
    return status;
}

/* Returns 0 if the name is not that machine's. */
static int cliques_named(const char *name, const char *machine) {
    if (strncmp(name, machine, strlen(machine)) != 0) return 0;
    const char *rest = name + strlen(machine);
    if (!*rest) return 1;
    size_t digits = *rest == 'x' ? strspn(rest + 1, "0123456789") : 0;
    return digits && digits <= 4 && !rest[1 + digits] ? (int)strtol(rest + 1, NULL, 10) : 0;
}

tsr_status described_find(struct described_machine *machine, const char *name,
                          struct error *error) {
    for (const struct built_in *known = built_in; known < built_in + COUNT_OF(built_in); known++) {
        int cliques = cliques_named(name, known->name);
        if (!cliques) continue;
        *machine = described_host(known->host);
        machine->kinds.at->per_clique = known->host.per_clique;
        machine->kinds.at->count = known->host.per_clique * cliques;
        return TSR_OK;
    }
    return read_file(machine, name, error);
}

/* ---- Writing ---- */

static json_t *link_object(tsr_link link) {
    return json_pack("{sf sf}", "gigabytes_per_second", link.bytes_per_second / GIGA,
                     "latency_microseconds", link.latency_seconds / MICRO);
}

char *described_text(const struct described_machine *machine) {
    json_t *hosts = json_array();
    bool has_amd = false, is_version_1 = true;
    VEC_EACH(kind, &machine->kinds) {
        bool is_named = kind->gpus && kind->gpu_processor != TSR_PROCESSOR_CUDA;
        json_t *arch = is_named ? json_string(arch_name(kind->gpu_processor, kind->gpu_arch).text)
                                : json_integer(kind->gpu_arch);
        has_amd |= kind->gpu_processor == TSR_PROCESSOR_HIP;
        is_version_1 &= !is_named;
        json_array_append_new(hosts, json_pack("{si si si si si si so sf}", "count", kind->count,
                                               "per_clique", kind->per_clique, "ranks", kind->ranks,
                                               "cores", kind->cores, "numa_nodes", kind->numa_nodes,
                                               "gpus", kind->gpus, "gpu_arch", arch,
                                               "gpu_gigabytes", (double)kind->gpu_memory / GIGA));
    }
    const struct links *links = &machine->links;
    json_t *root =
        json_pack("{si so s{so so so}}", FORMAT_KEY, is_version_1 ? 1 : FORMAT_VERSION, "hosts",
                  hosts, "links", "memory", link_object(links->memory), has_amd ? "xgmi" : "nvlink",
                  link_object(links->nvlink), "network", link_object(links->network));
    char *text = json_dumps(root, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
    json_decref(root);
    return text;
}

/* ---- Placing ranks ---- */

int64_t described_room(const struct described_machine *machine) {
    int64_t room = 0;
    VEC_EACH(kind, &machine->kinds)
        room += (int64_t)kind->count * kind->ranks;
    return machine->kinds.count == 1 && machine->kinds.at->count == 1 ? INT32_MAX : room;
}

int described_host_count(const struct described_machine *machine, int rank_count) {
    return described_position(machine, rank_count - 1, rank_count).host + 1;
}

struct rank_position described_position(const struct described_machine *machine, int rank,
                                        int rank_count) {
    struct rank_position position = {.kind = machine->kinds.at};
    const struct host_kind *last = machine->kinds.at + machine->kinds.count - 1;
    int within = rank; /* among the ranks of its kind of host */
    for (; position.kind < last && within / position.kind->ranks >= position.kind->count;
         position.kind++) {
        within -= position.kind->count * position.kind->ranks;
        position.host += position.kind->count;
        position.clique += (position.kind->count - 1) / position.kind->per_clique + 1;
    }
    const struct host_kind *kind = position.kind;
    int per_host = machine->kinds.count == 1 && kind->count == 1 ? rank_count : kind->ranks;
    position.host += within / per_host;
    position.clique += within / per_host / kind->per_clique;
    position.local_rank = within % per_host;
    position.local_count = (int)min64(per_host, rank_count - (rank - position.local_rank));

    int64_t first = (int64_t)position.local_rank * kind->cores / position.local_count;
    int64_t end =
        max64((position.local_rank + INT64_C(1)) * kind->cores / position.local_count, first + 1);
    position.cores = (int)(end - first);
    position.numa_node = (int)(first * kind->numa_nodes / kind->cores);
    if ((end - 1) * kind->numa_nodes / kind->cores != position.numa_node) position.numa_node = -1;
    return position;
}
