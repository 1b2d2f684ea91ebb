/* Programs: functions of Graph IR that have been compiled into launches.
 *
 *     struct program *program = program_compile(compiler, &function, parameters, "step", &error);
 *     program_run(program, arguments, results, site);
 *
 * Compiling chooses layouts, kernels and buffers, and makes no call on the runtime. The first run
 * generates the kernels and records the launches, and each run replays them. schedule.h describes
 * what lies between. All of these functions are for the program's thread. */
#pragma once

#include "compiler/graph/graph.h"

/* What the programs of one runtime share. Every rank creates it, at the same point, which blocks.
 * It is destroyed after its programs, and before tsr_finalize. */
struct compiler *compiler_create(tsr_runtime *rt, tsr_site site);
void compiler_destroy(struct compiler *compiler);

/* The layout of a tensor for which the user gave none. If it is large and there are several ranks,
 * it is split over them all. Otherwise it has no mesh. Any layout of the user's overrides it. */
struct sharding compiler_default_sharding(const struct compiler *compiler, const tsr_coords *shape);

/* The layout that compiling would give x, which is the result of a simplified function. */
struct sharding compiler_find_sharding(struct compiler *compiler, expr x);

/* A parameter's type, shape and sharding are those of its EXPR_PARAMETER. */
struct program_parameter {
    /* Its argument is in host memory, and is the same on every rank. One real number goes to the
     * kernels as a scalar, and anything else is copied to a buffer in each run. */
    bool is_on_host;
    /* The program may overwrite its buffer, and may return that as any result. The buffer must not
     * be another argument of the same run. */
    bool may_overwrite;
};

struct program_argument {
    struct buffer *buffer;
    const void *data; /* if it is on the host: dense, row-major, and of the parameter's type */
};

/* Compiles a function that function_simplify has been applied to. The program keeps what it needs
 * of the function. It is local, and returns NULL with an error if a tensor cannot be stored. With
 * NULL for `parameters`, every argument is a buffer that is only read. To give a result a layout,
 * make it an EXPR_SHARD. */
struct program *program_compile(struct compiler *compiler, const struct function *function,
                                const struct program_parameter *parameters, const char *name,
                                struct error *error);

/* Launches the program; every rank calls it. Each result is a reference for the caller, has been
 * delivered (see buffer_deliver), and is never written by a later run unless it is given as an
 * argument that may be overwritten. Equal results share a buffer, and so does one that is an
 * unchanged argument. If the call is refused, the results are NULL. */
tsr_status program_run(struct program *program, const struct program_argument *arguments,
                       struct buffer **results, tsr_site site);

/* Local, so ranks may free a program at different points. It ignores NULL. */
void program_free(struct program *program);

/* These are local, need no run, and return text for the caller to free. The first lists each
 * kernel, each transfer with its bytes and source line, and peak memory. The second is Schedule IR
 * in MLIR's generic syntax. */
char *program_explain(const struct program *program);
char *program_print(const struct program *program);
