/* Reads mlp_infer's command line, and finds a layer's tensors. */
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "mlp_infer.h"
#include "support.h"

static const char usage[] =
    "Usage: mlp_infer MODEL.safetensors [OPTION...]\n"
    "Runs the MLP block of one layer of a GPT-2 model, such as distilgpt2.\n"
    "\n"
    "  --layer N              counted from 0, which is the default\n"
    "  --in X.npy             a row for each token; by default 1024 synthetic rows\n"
    "  --out Y.npy            where the result goes, in f32\n"
    "  --dtype f32|f16|bf16   of the products' inputs; by default that of the weights, or f32\n"
    "  --tp N                 how many ways to split the block; by default, one for each rank\n";

static bool is_float(tsr_dtype dtype) {
    return dtype == TSR_F64 || dtype == TSR_F32 || dtype == TSR_F16 || dtype == TSR_BF16;
}

static bool read_number(tsr_runtime *rt, const char *name, int64_t least, int64_t *number) {
    char *end;
    *number = strtoll(optarg, &end, 10);
    if (end > optarg && !*end && *number >= least && *number <= 65536) return true;
    return REFUSE(rt, "--%s takes a number from %" PRId64 " to 65536, not \"%s\"", name, least,
                  optarg);
}

static bool read_option(struct job *job, tsr_runtime *rt, int option) {
    if (option == 'l') return read_number(rt, "layer", 0, &job->layer);
    if (option == 't') return read_number(rt, "tp", 1, &job->tp);
    if (option == 'i') job->x.path = optarg;
    if (option == 'o') job->out = optarg;
    if (option != 'd') return option != '?' || REFUSE(rt, "see --help");
    for (job->dtype = TSR_F16; job->dtype <= TSR_F32; job->dtype++)
        if (!strcmp(optarg, tsr_dtype_name(job->dtype))) return true;
    return REFUSE(rt, "--dtype takes f32, f16 or bf16, not \"%s\"", optarg);
}

/* A model with a head has "transformer." before each name, and a bare one has nothing. */
static bool find(const struct job *job, tsr_runtime *rt, const char *path, const char *role,
                 struct tensor *tensor) {
    static const char prefix[] = "transformer.";
    char wanted[64];
    snprintf(wanted, sizeof wanted, "h.%" PRId64 ".mlp.%s", job->layer, role);
    for (int64_t i = 0; i < job->model->tensor_count; i++) {
        const tsr_tensor_info *info = job->model->tensors[i];
        const char *name = info->name ? info->name : "";
        if (!strncmp(name, prefix, strlen(prefix))) name += strlen(prefix);
        if (strcmp(name, wanted) != 0) continue;
        *tensor = (struct tensor){role, path, info->name, info->dtype, info->shape};
        /* Whole numbers are quantized weights, which mean nothing without their scales. */
        return is_float(info->dtype) || REFUSE(rt, "%s is not f64, f32, f16 or bf16", info->name);
    }
    return REFUSE(rt, "%s has no tensor %s: is it a GPT-2 model, with a layer %" PRId64 "?", path,
                  wanted, job->layer);
}

/* With no rows, a vector. */
static bool has_shape(tsr_runtime *rt, const struct tensor *tensor, int64_t rows, int64_t columns) {
    const tsr_coords *shape = &tensor->shape;
    if (shape->count == 1 + !!rows && shape->at[shape->count - 1] == columns &&
        (!rows || shape->at[0] == rows))
        return true;
    if (!rows) return REFUSE(rt, "%s must be a vector of %" PRId64, tensor->name, columns);
    return REFUSE(rt, "%s must be %" PRId64 " x %" PRId64, tensor->name, rows, columns);
}

static bool read_model(struct job *job, tsr_runtime *rt, const char *path) {
    job->model = tsr_file_list(rt, .path = path);
    if (!job->model || !find(job, rt, path, "c_fc.weight", &job->w1) ||
        !find(job, rt, path, "c_fc.bias", &job->b1) ||
        !find(job, rt, path, "c_proj.weight", &job->w2) ||
        !find(job, rt, path, "c_proj.bias", &job->b2))
        return false;
    int64_t width = job->w1.shape.at[0];
    int64_t hidden = job->w1.shape.at[1];
    if (job->w1.shape.count != 2 || !width || !hidden)
        return REFUSE(rt, "%s must be a matrix that is not empty", job->w1.name);
    if (!job->dtype) job->dtype = job->w1.dtype == TSR_F64 ? TSR_F32 : job->w1.dtype;
    return has_shape(rt, &job->b1, 0, hidden) && has_shape(rt, &job->w2, hidden, width) &&
           has_shape(rt, &job->b2, 0, width);
}

static bool read_input(struct tensor *x, tsr_runtime *rt, int64_t width) {
    x->shape = TSR_SHAPE(1024, width);
    if (!x->path) return true;
    if (tsr_file_describe(rt, &x->dtype, &x->shape, .path = x->path)) return false;
    if (x->shape.count == 2 && x->shape.at[0] && x->shape.at[1] == width) return true;
    return REFUSE(rt, "%s must be a matrix with a row of %" PRId64 " for each token", x->path,
                  width);
}

int job_read(struct job *job, tsr_runtime *rt, int argc, char **argv) {
    static const struct option options[] = {
        {"layer", required_argument, NULL, 'l'},
        {"in", required_argument, NULL, 'i'},
        {"out", required_argument, NULL, 'o'},
        {"dtype", required_argument, NULL, 'd'},
        {"tp", required_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    *job = (struct job){.x.role = "x", .tp = tsr_rank_count(rt)};
    opterr = tsr_rank(rt) == 0;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) >= 0;) {
        if (option == 'h') return tsr_rank(rt) == 0 && fputs(usage, stdout) < 0;
        if (!read_option(job, rt, option)) return 2;
    }
    if (argc - optind != 1) {
        complain(rt, "give one model, as a safetensors file; see --help");
        return 2;
    }
    return read_model(job, rt, argv[optind]) && read_input(&job->x, rt, job->w1.shape.at[0]) ? -1
                                                                                             : 1;
}
