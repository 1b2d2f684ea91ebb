/* tsr-lint's main function, and its report on a CUDA source. */
#include <inttypes.h>

#include "tools/lint/lint.h"

static void lint_cuda_file(const struct request *request) {
    struct error error;
    usage_list usages = {0};
    if (compile_file(request, &usages, &error)) fail("%s: %s", request->file, error.text);
    VEC_EACH(usage, &usages) {
        printf("%s for sm_%d\n", usage->name, request->target->arch);
        report_usage(request->target, usage, request->shared);
        VEC_EACH(conflict, &usage->conflicts)
            conflict->site.file = request->file;
        report_banks(usage);
    }
    usages_free(&usages);
}

/* Each element of A and B is read once, and each of C written once. */
static void report_product(const struct request *request) {
    const struct product *p = &request->product;
    struct work work = {.tensor_flops = 2 * (double)p->m * (double)p->n * (double)p->k,
                        .bytes = 2 * (double)(p->m + p->n) * (double)p->k +
                                 (double)(p->m * p->n) * (double)tsr_dtype_size(p->output)};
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
        lint_cuda_file(&request);
    else
        lint_schedule(&request);
    if (request.product.m) report_product(&request);
    VEC_FREE(&request.arguments);
    return findings ? EXIT_FINDINGS : 0;
}
