/* The command line of tsr-lint. */
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdio.h>

#include "tools/lint/lint.h"

static const char usage[] =
    "Usage: tsr-lint --path wmma|mma|wgmma|mfma [OPTION...]   a schedule of the built-in GEMM\n"
    "       tsr-lint [OPTION...] FILE.cu                      each kernel of a CUDA or HIP source\n"
    "       tsr-lint [OPTION...] FILE.mlir                    each grid of a kernel in Tile IR\n"
    "\n"
    "Reports registers, spills, shared memory, occupancy, bank conflicts and the roofline.\n"
    "It exits with 1 if it warns of something, and with 2 after a mistake.\n"
    "\n"
    "  --arch N             the compute capability, or gfx90a or gfx942; by default 90\n"
    "  --shape MxNxK        place a product of this shape on the roofline\n"
    "  --dtype f16|bf16     of A and B; by default bf16. The path mfma also takes f32 and f64\n"
    "  --out f32|f16|bf16   of C; by default f32\n"
    "  -h, --help           show this help\n"
    "  --version            show the version\n"
    "\n"
    "A schedule starts as its path's first built-in one. The path mfma is for AMD's GPUs,\n"
    "and takes only --tile, --stages, --warps, --transpose and --fuse:\n"
    "  --tile MxNxK         what one block multiplies in a step\n"
    "  --stages N           how many steps' tiles are in shared memory at once\n"
    "  --warps MxN          the warps that share a tile\n"
    "  --swizzle BYTES      of the tiles in shared memory\n"
    "  --padding BYTES      added to each of their rows\n"
    "  --teams N            1, or 2 sets of such warps, which take tiles in turn\n"
    "  --cluster N          1, or 2 blocks that share their loads of B\n"
    "  --split N            1, or 2 blocks that each take half of K\n"
    "  --transpose a|b|ab   the inputs that are stored transposed\n"
    "  --fuse WHAT          bias, or relu or gelu after a bias\n"
    "\n"
    "A CUDA or HIP source:\n"
    "  --threads N          of a block; by default 256\n"
    "  --shared BYTES       of dynamic shared memory; by default 0\n"
    "  -D NAME=VALUE        a macro, such as a variant's parameter\n"
    "  -I FOLDER            where headers are, beside the source's own folder\n"
    "\n"
    "Tile IR:\n"
    "  --arg NAME=VALUE     a tensor's shape, as in x=64x128, or an integer; for the roofline\n"
    "  --stage NAME         show only the stage tile, c, cuda, ptx, tile_ir, hip or opencl\n";

// clang-format off
enum {
    ARCH, SHAPE, DTYPE, OUT,
    PATH, TILE, STAGES, WARPS, SWIZZLE, PADDING, TEAMS, CLUSTER, SPLIT, TRANSPOSE, FUSE,
    THREADS, SHARED, ARG, STAGE, OPTIONS
};

static const char *const names[OPTIONS] = {
    "arch", "shape", "dtype", "out",
    "path", "tile", "stages", "warps", "swizzle", "padding", "teams", "cluster", "split",
    "transpose", "fuse", "threads", "shared", "arg", "stage",
};
// clang-format on

static const char *given[OPTIONS];

void fail(const char *format, ...) {
    va_list args;
    va_start(args, format);
    fputs("tsr-lint: ", stderr);
    vfprintf(stderr, format, args);
    fputs("\n", stderr);
    va_end(args);
    exit(EXIT_USAGE);
}

/* Reads `count` numbers with an x between them, if the option is given. */
static void read_numbers(int option, int least, int most, int count, int *const *numbers) {
    const char *at = given[option];
    for (int i = 0; at && i < count; i++) {
        char *end;
        long number = strtol(at, &end, 10);
        if (!isdigit((unsigned char)*at) || number < least || number > most ||
            *end != (i + 1 < count ? 'x' : '\0'))
            fail("--%s takes %s from %d to %d, not \"%s\"", names[option],
                 count == 1   ? "a number"
                 : count == 2 ? "MxN, with each"
                              : "MxNxK, with each",
                 least, most, given[option]);
        *numbers[i] = (int)number;
        at = end + 1;
    }
}

#define READ_NUMBERS(option, least, most, ...)                                                     \
    read_numbers(option, least, most, COUNT_OF(((int *[]){__VA_ARGS__})), (int *[]){__VA_ARGS__})

/* Returns the index of the option's value among the words, or -1 if the option is not given. */
static int read_word(int option, const char *first, const char *second, const char *third) {
    if (!given[option]) return -1;
    const char *words[] = {first, second, third};
    for (int i = 0; i < 3; i++)
        if (words[i] && !strcmp(words[i], given[option])) return i;
    fail("--%s takes %s%s%s or %s, not \"%s\"", names[option], first, third ? ", " : "",
         third ? second : "", third ? third : second, given[option]);
}

static const struct target *read_target(void) {
    int arch = 90;
    if (given[ARCH] && !strncmp(given[ARCH], "gfx", 3))
        return &amd_targets[read_word(ARCH, "gfx90a", "gfx942", NULL)];
    READ_NUMBERS(ARCH, 1, 999, &arch);
    if (target_near(arch)->arch == arch) return target_near(arch);
    char known[128] = "";
    for (const struct target *target = targets; target->arch; target++)
        snprintf(known + strlen(known), sizeof known - strlen(known), " %d", target->arch);
    fail("--arch %d is not among those that it knows:%s", arch, known);
}

static tsr_dtype read_input_type(const struct request *request) {
    for (tsr_dtype wide = TSR_F32; is_for_amd(request) && given[DTYPE] && wide <= TSR_F64; wide++)
        if (!strcmp(given[DTYPE], tsr_dtype_name(wide))) return wide;
    return read_word(DTYPE, "f16", "bf16", NULL) == 0 ? TSR_F16 : TSR_BF16;
}

static struct product read_product(const struct request *request) {
    int m = 0;
    int n = 0;
    int k = 0;
    READ_NUMBERS(SHAPE, 1, 1 << 30, &m, &n, &k);
    struct product p = {.m = m, .n = n, .k = k, .alpha = 1};
    p.input = read_input_type(request);
    tsr_dtype wide = widened(p.input);
    p.output =
        read_word(OUT, tsr_dtype_name(wide), tsr_dtype_name(p.input), NULL) == 1 ? p.input : wide;
    int transposes = read_word(TRANSPOSE, "a", "b", "ab") + 1;
    p.a.transposed = transposes & 1;
    p.b.transposed = transposes & 2;
    int fused = read_word(FUSE, "bias", "relu", "gelu");
    if (fused >= 0) p.bias = "";
    if (fused > 0) p.activation = fused == 1 ? TSR_RELU : TSR_GELU;
    return p;
}

static struct schedule built_in_schedule(const struct request *request) {
    if (!given[PATH]) fail("give a CUDA source, or a schedule's --path; see --help");
    if (is_for_amd(request) == (strcmp(given[PATH], "mfma") != 0))
        fail("--path mfma, and no other, is for --arch gfx90a and gfx942");
    if (!is_for_amd(request))
        return *schedule_at((enum path)read_word(PATH, path_names[0], path_names[1], path_names[2]),
                            0);
    for (int i = SWIZZLE; i <= SPLIT; i++)
        if (given[i]) fail("--%s is not for the path mfma", names[i]);
    struct product product = request->product;
    if (!product.m) product.m = product.n = INT32_MAX;
    return schedule_portable(&product, TSR_PROCESSOR_HIP);
}

static struct schedule read_schedule(const struct request *request) {
    struct schedule s = built_in_schedule(request);
    if (given[SWIZZLE] || given[PADDING]) s.swizzle = s.padding = 0;
    if (given[SPLIT] && strcmp(given[SPLIT], "1") != 0) s.cluster = 1;
    READ_NUMBERS(TILE, 16, 1024, &s.tile_m, &s.tile_n, &s.tile_k);
    READ_NUMBERS(STAGES, 2, 16, &s.stages);
    READ_NUMBERS(WARPS, 1, 32, &s.warps_m, &s.warps_n);
    READ_NUMBERS(SWIZZLE, 0, 128, &s.swizzle);
    READ_NUMBERS(PADDING, 0, 1024, &s.padding);
    READ_NUMBERS(TEAMS, 1, 2, &s.teams);
    READ_NUMBERS(CLUSTER, 1, 2, &s.cluster);
    READ_NUMBERS(SPLIT, 1, 2, &s.split);
    return s;
}

static void add_option(struct request *request, char letter, const char *value) {
    size_t used = strlen(request->options);
    if (!*value || strpbrk(value, " \t\r\n"))
        fail("-%c takes a value with no spaces, not \"%s\"", letter, value);
    if (used + strlen(value) + 4 > sizeof request->options)
        fail("the macros and folders have over %zu bytes", sizeof request->options);
    sprintf(request->options + used, " -%c%s", letter, value);
}

/* The folder's path is made absolute, since the source is compiled from its own folder. */
static void add_folder(struct request *request, const char *folder) {
    char path[PATH_MAX];
    if (!realpath(folder, path)) fail("-I %s: %s", folder, strerror(errno));
    add_option(request, 'I', path);
}

void options_read(struct request *request, int argc, char **argv) {
    *request = (struct request){.threads = 256};
    struct option options[OPTIONS + 3] = {[OPTIONS] = {"help", no_argument, NULL, 'h'},
                                          {"version", no_argument, NULL, 'V'}};
    for (int i = 0; i < OPTIONS; i++)
        options[i] = (struct option){names[i], required_argument, NULL, i};
    for (int option; (option = getopt_long(argc, argv, "hD:I:", options, NULL)) >= 0;) {
        if (option == '?') fail("see --help");
        if (option == 'h') exit(fputs(usage, stdout) < 0);
        if (option == 'V') exit(puts("tsr-lint " TESSERA_VERSION) < 0);
        if (option == 'D')
            add_option(request, 'D', optarg);
        else if (option == 'I')
            add_folder(request, optarg);
        else if (option == ARG)
            VEC_PUSH(&request->arguments, optarg);
        else
            given[option] = optarg;
    }
    if (argc - optind > 1) fail("it takes one file, and was given %d", argc - optind);
    request->file = argv[optind];
    const char *suffix = request->file ? strrchr(request->file, '.') : NULL;
    request->is_tile = suffix && !strcmp(suffix, ".mlir");
    request->stage = given[STAGE];
    if (!request->is_tile && (request->stage || request->arguments.count))
        fail("--arg and --stage are for a file of Tile IR, whose name ends in .mlir");
    request->target = read_target();
    request->gpu = gpu_described(gpu_processor_of(request->target->arch), request->target->arch);
    request->product = read_product(request);
    READ_NUMBERS(THREADS, 1, MOST_THREADS, &request->threads);
    READ_NUMBERS(SHARED, 0, 1 << 30, &request->shared);

    for (int i = PATH; request->file && i <= FUSE; i++)
        if (given[i]) fail("--%s is for a schedule, and not for a file", names[i]);
    if (request->file) return;
    request->schedule = read_schedule(request);
    if (given[THREADS] || given[SHARED] || *request->options)
        fail("--threads, --shared, -D and -I are for a file, and not for a schedule");
}
