/* tsr-lint's main function, and its report on a CUDA or HIP source. */
#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <unistd.h>

#include "tools/lint/lint.h"

static void lint_cuda(const struct request *request, const struct jit_source *source) {
    struct error error;
    usage_list usages = {0};
    tsr_status status = compile_source(*source, request->threads, &usages, &error);
    if (status == TSR_ERROR_ARGUMENT && strstr(source->text, "\n.target sm_"))
        fail("%s: it is PTX: give the CUDA source, or use ptxas -v", request->file);
    if (status) fail("%s: %s", request->file, error.text);
    VEC_EACH(usage, &usages) {
        printf("%s for sm_%d\n", usage->name, request->target->arch);
        report_usage(request->target, usage, request->shared);
        VEC_EACH(conflict, &usage->conflicts)
            conflict->site.file = request->file;
        report_banks(usage);
    }
    usages_free(&usages);
}

/* The compiler's options cannot have spaces, so the file's own includes are found from its folder.
 */
static void lint_source_file(const struct request *request) {
    struct error error;
    char *text = read_source(request->file, &error), *folder = memory_string(request->file);
    if (!text) fail("%s: %s", request->file, error.text);
    if (chdir(dirname(folder)))
        fail("%s: its folder is closed: %s", request->file, strerror(errno));
    const char *slash = strrchr(request->file, '/');
    char *options = memory_format("-I.%s", request->options);
    struct jit_source source = {.name = slash ? slash + 1 : request->file,
                                .text = text,
                                .options = options,
                                .arch = request->target->arch};
    if (is_for_amd(request))
        lint_for_amd(request, &source, NULL, request->threads, request->shared);
    else
        lint_cuda(request, &source);
    free(options);
    free(folder);
    free(text);
}

/* Each element of A and B is read once, and each of C written once. */
static void report_product(const struct request *request) {
    const struct product *p = &request->product;
    double size = (double)tsr_dtype_size(p->input);
    struct work work = {.bytes = size * (double)(p->m + p->n) * (double)p->k +
                                 (double)(p->m * p->n) * (double)tsr_dtype_size(p->output)};
    *(size == 2 ? &work.tensor_flops : &work.other_flops) =
        2 * (double)p->m * (double)p->n * (double)p->k;
    printf("a product of %" PRId64 "x%" PRId64 "x%" PRId64 "\n", p->m, p->n, p->k);
    report_roofline(request->target, work);
    if (!request->file) report_tiles(request);
}

int main(int argc, char **argv) {
    struct request request;
    options_read(&request, argc, argv);
    if (request.is_tile)
        lint_tile_file(&request);
    else if (request.file)
        lint_source_file(&request);
    else
        lint_schedule(&request);
    if (request.product.m) report_product(&request);
    VEC_FREE(&request.arguments);
    return findings ? EXIT_FINDINGS : 0;
}
