/* tp_gemm's command line, and the checks that come before any work. */
#include "tp_gemm_options.h"
#include "support.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { DEFAULT_SIZE = 1024, MAX_POINTS = 1 << 20 };

static const char usage[] =
    "Usage: tp_gemm --a A.npy --b B.npy --out C.npy [--dtype TYPE] [--mesh dp=D,tp=T]\n"
    "       tp_gemm [--size N | --size MxKxN] [--dtype TYPE] [--out C.npy] [--mesh dp=D,tp=T]\n"
    "Multiplies two matrices, with the rows of A split over dp and the inner dimension over tp.\n"
    "Without files it makes up the data and checks the result.\n"
    "\n"
    "  --size   of synthetic data; 1024 by default\n"
    "  --dtype  of A and B: f16, bf16, f32 or f64; by default the files' type, or f32\n"
    "  --mesh   by default one point for each rank or, on one rank, for each worker\n"
    "\n"
    "The mesh's axes may come in either order, and one that is left out is 1. The default mesh is\n"
    "as square as possible. A point uses one core, so give more points than ranks to use more.\n"
    "For files, the default type is f16 if both are f16; f64 if either is described as f64, i32,\n"
    "i64 or u64; and otherwise f32. C is f64 for f64 inputs, and otherwise f32.\n"
    "With synthetic data, C times a vector x of random signs is compared with A(Bx). The error\n"
    "may be 2e-5 of |A| |B| for f16 and bf16, 2e-6 for f32, and 1e-12 for f64. Otherwise the\n"
    "status is 1, and nothing is saved.\n";

/* ---- Values ---- */

static bool take(const char **text, const char *word) {
    if (strncmp(*text, word, strlen(word)) != 0) return false;
    *text += strlen(word);
    return true;
}

static bool take_number(const char **text, int64_t *number) {
    if (**text < '0' || **text > '9') return false;
    char *end;
    *number = strtoll(*text, &end, 10);
    *text = end;
    return *number <= INT32_MAX;
}

static bool parse_size(const char *text, struct options *options) {
    if (!take_number(&text, &options->m)) return false;
    options->k = options->n = options->m;
    return !*text || (take(&text, "x") && take_number(&text, &options->k) && take(&text, "x") &&
                      take_number(&text, &options->n) && !*text);
}

static bool parse_dtype(const char *text, tsr_dtype *dtype) {
    for (*dtype = TSR_F16; *dtype <= TSR_F64; ++*dtype)
        if (strcmp(text, tsr_dtype_name(*dtype)) == 0) return true;
    return false;
}

/* An axis that is left out has size 1. */
static bool parse_mesh(const char *text, tsr_axis axes[2]) {
    bool tp_first = text[0] == 't';
    axes[tp_first] = (tsr_axis){"dp", 1};
    axes[!tp_first] = (tsr_axis){"tp", 1};
    for (int a = 0; a < 2 && (a == 0 || *text); a++) {
        if (a > 0 && !take(&text, ",")) return false;
        text += strspn(text, " ");
        if (!take(&text, axes[a].name) || !take(&text, "=")) return false;
        if (!take_number(&text, &axes[a].size) || axes[a].size == 0) return false;
    }
    return !*text && axes[0].size * axes[1].size <= MAX_POINTS;
}

/* As square as the ranks allow. A rank alone splits rows over its workers, and has nothing to add
 * up. */
static void default_mesh(tsr_runtime *rt, tsr_axis axes[2]) {
    int ranks = tsr_rank_count(rt), dp = 1;
    for (int d = 2; d <= ranks / d; d++)
        if (ranks % d == 0) dp = d;
    axes[0] = (tsr_axis){"dp", ranks == 1 && !tsr_has_gpu(rt) ? tsr_worker_count(rt) : dp};
    axes[1] = (tsr_axis){"tp", ranks / dp};
}

/* ---- Files ---- */

static bool describe_matrix(tsr_runtime *rt, const char *path, tsr_dtype *dtype,
                            tsr_coords *shape) {
    if (tsr_file_describe(rt, dtype, shape, .path = path) != TSR_OK) return false;
    if (*dtype == TSR_COMPLEX64 || *dtype == TSR_COMPLEX128)
        return REFUSE(rt, "%s holds complex numbers, and only real ones can be multiplied", path);
    if (shape->count == 2) return true;
    return REFUSE(rt, "%s is not a matrix: it must have 2 dimensions%s", path,
                  shape->count == 1 ? "; make a vector a row or a column, as with v[:, None]" : "");
}

static bool needs_f64(tsr_dtype dtype) {
    return dtype == TSR_F64 || dtype == TSR_I32 || dtype == TSR_I64 || dtype == TSR_U64;
}

static tsr_dtype promote(tsr_dtype a, tsr_dtype b) {
    if (needs_f64(a) || needs_f64(b)) return TSR_F64;
    return a == TSR_F16 && b == TSR_F16 ? TSR_F16 : TSR_F32;
}

static bool describe_inputs(struct options *options, tsr_runtime *rt) {
    tsr_dtype a_type, b_type;
    tsr_coords a, b;
    if (!describe_matrix(rt, options->a, &a_type, &a) ||
        !describe_matrix(rt, options->b, &b_type, &b))
        return false;
    if (a.at[1] != b.at[0])
        return REFUSE(rt,
                      "the shapes do not match: %s has %" PRId64 " columns (shape %" PRId64
                      " x %" PRId64 "), but %s has %" PRId64 " rows (shape %" PRId64 " x %" PRId64
                      ")",
                      options->a, a.at[1], a.at[0], a.at[1], options->b, b.at[0], b.at[0], b.at[1]);
    options->m = a.at[0];
    options->k = a.at[1];
    options->n = b.at[1];
    if (!options->dtype) options->dtype = promote(a_type, b_type);
    return true;
}

/* Returns why the output cannot be written, or NULL. tsr_save would find the same problems, but
 * only after the work. */
static const char *output_problem(const char *path) {
    struct stat file;
    char directory[PATH_MAX];
    if (stat(path, &file) == 0) {
        if (S_ISDIR(file.st_mode)) return "it is a directory";
        if (!S_ISREG(file.st_mode)) return "it is not a regular file";
        if (access(path, W_OK) != 0 || !realpath(path, directory)) return strerror(errno);
    } else {
        if (errno != ENOENT || !*path || path[strlen(path) - 1] == '/') return strerror(errno);
        snprintf(directory, sizeof directory, "%s", path);
    }
    return access(dirname(directory), W_OK | X_OK) == 0 ? NULL : strerror(errno);
}

/* ---- The command line ---- */

static bool set_option(struct options *options, tsr_runtime *rt, int code, const char *value) {
    if (code == 'a') options->a = value;
    if (code == 'b') options->b = value;
    if (code == 'o') options->out = value;
    if (code == 's' && !parse_size(value, options))
        return REFUSE(rt, "--size is N or MxKxN, each at most %d, not \"%s\"", INT32_MAX, value);
    if (code == 'd' && !parse_dtype(value, &options->dtype))
        return REFUSE(rt, "--dtype is f16, bf16, f32 or f64, not \"%s\"", value);
    if (code == 'm' && !parse_mesh(value, options->axes))
        return REFUSE(rt, "--mesh is like dp=8,tp=9, with 1 to %d points, not \"%s\"", MAX_POINTS,
                      value);
    return true;
}

static bool complete(struct options *options, tsr_runtime *rt) {
    bool files = options->a || options->b;
    if (files && !(options->a && options->b && options->out))
        return REFUSE(rt, "files need all of --a, --b and --out");
    if (files && options->m >= 0) return REFUSE(rt, "--size is for synthetic data, not for files");
    const char *problem = options->out ? output_problem(options->out) : NULL;
    if (problem) return REFUSE(rt, "cannot write %s: %s", options->out, problem);
    if (files) return describe_inputs(options, rt);

    if (options->m < 0) options->m = options->k = options->n = DEFAULT_SIZE;
    if (!options->dtype) options->dtype = TSR_F32;
    return true;
}

enum options_result options_read(struct options *options, tsr_runtime *rt, int argc, char **argv) {
    static const struct option known[] = {
        {"a", required_argument, NULL, 'a'},    {"b", required_argument, NULL, 'b'},
        {"out", required_argument, NULL, 'o'},  {"mesh", required_argument, NULL, 'm'},
        {"size", required_argument, NULL, 's'}, {"dtype", required_argument, NULL, 'd'},
        {"help", no_argument, NULL, 'h'},       {0}};
    *options = (struct options){.m = -1};
    default_mesh(rt, options->axes);

    while (optind < argc) {
        const char *word = argv[optind];
        int code = getopt_long(argc, argv, "+:h", known, NULL);
        if (code == 'h') {
            if (tsr_rank(rt) == 0) fputs(usage, stdout);
            return OPTIONS_HELP_SHOWN;
        }
        if (code == ':' || code == '?' || code == -1) {
            complain(rt, "%s %s; see --help", word,
                     code == ':' ? "needs a value" : "is not an option");
            return OPTIONS_REFUSED;
        }
        if (!set_option(options, rt, code, optarg)) return OPTIONS_REFUSED;
    }
    return complete(options, rt) ? OPTIONS_READY : OPTIONS_REFUSED;
}
