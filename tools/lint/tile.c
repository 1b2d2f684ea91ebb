/* The report on a kernel in Tile IR, as the variant "ptx" or "hip" compiles it. */
#include <ctype.h>
#include <errno.h>

#include "compiler/backends/gpu/gpu.h"
#include "tools/lint/lint.h"

/* ---- The call that --arg describes ---- */

static bool is_named(const char *argument, const struct tile_node *node) {
    size_t length = strlen(node->name);
    return !strncmp(argument, node->name, length) && argument[length] == '=';
}

/* Reads up to `most` numbers with an x between them, and returns how many there are. */
static int read_argument(const struct request *request, const struct tile_node *node, int most,
                         int64_t *numbers) {
    const char *at = NULL;
    VEC_EACH(argument, &request->arguments)
        if (is_named(*argument, node)) at = *argument + strlen(node->name);
    bool is_tensor = node->op == TILE_TENSOR;
    if (!at) fail("give --arg %s=%s as well", node->name, is_tensor ? "SHAPE" : "NUMBER");
    int count = 0;
    for (char *end; *at; at = end) {
        errno = 0;
        int64_t number = strtoll(at + 1, &end, 10);
        if (count == most || errno || end == at + 1 || (*end && *end != 'x') ||
            (is_tensor && number < 0))
            fail("--arg %s takes %s", node->name,
                 is_tensor ? "up to four extents, as in 64x128" : "an integer");
        numbers[count++] = number;
    }
    return count;
}

static void bind_arguments(const struct request *request, const tsr_tile_kernel *kernel,
                           frame_word *frame) {
    VEC_EACH(argument, &request->arguments) {
        bool is_known = false;
        VEC_EACH(node, &kernel->body.nodes)
            is_known |= (*node)->name && is_named(*argument, *node);
        if (!is_known) fail("--arg %s does not name an argument of %s", *argument, kernel->name);
    }
    tsr_view views[TSR_MAX_ACCESSES];
    for (size_t t = 0; t < kernel->tensors.count; t++) {
        tsr_view *view = &views[t];
        *view = (tsr_view){.dtype = kernel->tensors.at[t]->type.dtype};
        view->dims = read_argument(request, kernel->tensors.at[t], TSR_MAX_DIMS, view->hi);
        for (int64_t d = view->dims - 1, stride = 1; d >= 0; d--) {
            view->stride[d] = stride;
            if (__builtin_mul_overflow(stride, view->hi[d], &stride))
                fail("%s has more than 2^63 elements", kernel->tensors.at[t]->name);
        }
    }
    tsr_tile_number scalars[TSR_TILE_MAX_WORDS] = {0};
    for (size_t s = 0; s < kernel->scalars.count; s++)
        if (!dtype_is_real(kernel->scalars.at[s]->type.dtype))
            read_argument(request, kernel->scalars.at[s], 1, &scalars[s].integer);
    tsr_tile_error error;
    if (!frame_bind(kernel, views, (int)kernel->tensors.count,
                    TSR_BYTES(scalars, kernel->scalars.count * sizeof *scalars), frame, &error))
        fail("%s", error.message);
}

/* ---- The report ---- */

struct search {
    long id;
    const struct tile_node *found;
};

static void match_tile(struct tile_node *node, void *context) {
    struct search *search = context;
    if (node->id == search->id && node->op != TILE_TENSOR && tile_dims(node)) search->found = node;
}

/* Generated code names each value "v" and its id. This finds the first tile or buffer in a line. */
static tsr_site site_of_line(const tsr_tile_kernel *kernel, const struct tile_node *grid,
                             const char *source, int line) {
    const char *at = source;
    for (; *at && line > 1; at++)
        line -= *at == '\n';
    struct search search = {0};
    for (; *at && *at != '\n' && !search.found; at++) {
        if (*at != 'v' || !isdigit((unsigned char)at[1])) continue;
        search.id = strtol(at + 1, NULL, 10);
        tile_walk(&kernel->body, match_tile, &search);
    }
    return (search.found ? search.found : grid)->site;
}

/* A request that has a stage gets the grid's PTX in place of a report. */
static void lint_grid(const struct request *request, const tsr_tile_kernel *kernel, size_t grid,
                      const struct specialization *specialization) {
    struct gpu_launch launch;
    tsr_tile_error mistake = {0};
    int arch = request->target->arch;
    char *text = gpu_source(kernel, specialization, grid,
                            &(struct gpu_options){.gpu = request->gpu}, &launch, &mistake);
    if (!text) fail("%s", mistake.message);
    struct error error;
    usage_list usages = {0};
    struct jit_source source = {.name = "generated", .text = text, .options = "", .arch = arch};
    if (is_for_amd(request)) {
        char *title = memory_format("%s, grid %zu, for gfx%x", kernel->name, grid, (unsigned)arch);
        lint_for_amd(request, &source, title, launch.threads, 0);
        free(title);
        free(text);
        return;
    }
    char *log = NULL, *ptx = NULL;
    if (request->stage ? nvrtc_inspect(&source, &log, &ptx, &error)
                       : compile_source(source, launch.threads, &usages, &error))
        fail("%s: %s", kernel->name, error.text);
    printf("%s%s, grid %zu, for sm_%d\n%s", ptx ? "// " : "", kernel->name, grid, arch, ptx ?: "");
    VEC_EACH(usage, &usages) {
        report_usage(request->target, usage, (int)launch.shared);
        VEC_EACH(conflict, &usage->conflicts)
            conflict->site =
                site_of_line(kernel, kernel->grids.at[grid], text, conflict->site.line);
        report_banks(usage);
    }
    free(log);
    free(ptx);
    usages_free(&usages);
    free(text);
}

/* With no arguments, tensors are taken to be aligned, and their extents to be run-time values. */
void lint_kernel(const struct request *request, const tsr_tile_kernel *kernel) {
    struct specialization specialization = {.aligned = UINT64_MAX};
    frame_word frame[FRAME_MAX_WORDS];
    if (request->arguments.count) {
        bind_arguments(request, kernel, frame);
        specialization = specialization_for(kernel, frame, NULL, true);
    }
    for (size_t g = 0; g < kernel->grids.count; g++) {
        lint_grid(request, kernel, g, &specialization);
        if (request->stage) continue;
        if (request->arguments.count)
            report_roofline(request->target, count_work(kernel, kernel->grids.at[g], frame));
        else if (!request->product.m)
            REPORT("roofline", "not known; give the tensors' shapes with --arg");
    }
}

void lint_tile_file(const struct request *request) {
    struct error error;
    char *text = read_source(request->file, &error);
    if (!text) fail("%s: %s", request->file, error.text);
    tsr_tile_kernel *kernel = tsr_tile_parse(text, strlen(text), request->file);
    free(text);
    tsr_tile_error mistake;
    if (!tile_require_finished(kernel, &mistake)) fail("%s", mistake.message);
    bool is_ptx = request->stage && !strcmp(request->stage, "ptx");
    if (is_ptx && is_for_amd(request)) fail("the stage ptx needs an NVIDIA GPU, such as sm_90");
    if (request->stage && !is_ptx) {
        text = tsr_tile_code(kernel, request->stage, request->target->arch, &mistake);
        if (!text) fail("%s", mistake.message);
        fputs(text, stdout);
        free(text);
    } else {
        lint_kernel(request, kernel);
    }
    tsr_tile_destroy(kernel);
}
