/* Launching the random tasks' body on OpenCL. */
#include "body.h"
#include "runner.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const tsr_include random_opencl[]; /* prelude.cl, arithmetic.h, body.h and body.cl */

_Static_assert(MAX_OPERANDS == 12, "body.cl has parameters for each operand");

static tsr_source *join_files(void) {
    static const char once[] = "#pragma once";
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    for (const tsr_include *file = random_opencl; file->name; file++) {
        const char *guard = strstr(file->text, once);
        fputs(guard ? guard + strlen(once) : file->text, out);
    }
    fclose(out);
    tsr_source *source = tsr_source_create_for(TSR_PROCESSOR_OPENCL, text);
    free(text);
    return source;
}

tsr_status opencl_enqueue(tsr_call *call, const struct work *work) {
    static tsr_source *source; /* only the GPU's thread gets here */
    if (!source) source = join_files();
    const void *addresses[2 * MAX_OPERANDS] = {NULL};
    for (int o = 0; o < work->count; o++) {
        addresses[2 * o] = work->operands[o].view.data;
        addresses[2 * o + 1] = work->operands[o].elements.runs;
    }
    tsr_value args[1 + 2 * MAX_OPERANDS] = {TSR_BYTES(work, sizeof *work)};
    for (int a = 0; a < 2 * MAX_OPERANDS; a++)
        args[1 + a] = TSR_BYTES(&addresses[a], sizeof *addresses);
    return tsr_call_kernel(call, .source = source, .entry = "work_kernel", .grid = TSR_SHAPE(1),
                           .block = TSR_SHAPE(1), .args = TSR_ARRAY(args, 1 + 2 * MAX_OPERANDS));
}
