/* A program's calls as text, for the runtime's string arguments and for people. */
#include "program.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

__attribute__((format(printf, 2, 3))) static void append(struct text *text, const char *format,
                                                         ...) {
    size_t used = strlen(text->chars);
    va_list args;
    va_start(args, format);
    vsnprintf(text->chars + used, sizeof text->chars - used, format, args);
    va_end(args);
}

struct text shard_spec(const struct program *program, const struct partition *shard) {
    struct text text = {""};
    for (int d = 0; d < program->regions[shard->region].dims; d++) {
        const struct split *split = &shard->splits[d];
        append(&text, "%s%s", d ? "," : "", split->count ? "" : "*");
        for (int s = 0; s < split->count; s++)
            append(&text, "%s%s", s ? "+" : "", program->meshes[shard->mesh].names[split->axes[s]]);
    }
    return text;
}

/* Backwards, since points are numbered in the mesh's order whichever is given. */
struct text axes_text(const struct mesh *mesh, unsigned axes) {
    struct text text = {""};
    for (int a = mesh->shape.count - 1; a >= 0; a--)
        if (axes >> a & 1) append(&text, "%s%s", text.chars[0] ? "," : "", mesh->names[a]);
    return text;
}

struct text point_text(const int64_t *at, int count) {
    struct text text = {"("};
    for (int a = 0; a < count; a++)
        append(&text, "%s%" PRId64, a ? ", " : "", at[a]);
    append(&text, ")");
    return text;
}

static void append_coords(struct text *text, const char *label, const tsr_coords *coords) {
    if (coords->count) append(text, " %s %s", label, point_text(coords->at, coords->count).chars);
}

static void append_region(struct text *text, const struct program *program, int handle) {
    const struct region *region = &program->regions[handle];
    append(text, "r%d = ", handle);
    if (region->kind == ROOT) append(text, "region %s", tsr_dtype_name(region->dtype));
    if (region->kind == SUBREGION) append(text, "subregion of r%d", region->parent);
    if (region->kind == PIECE) {
        append(text, "piece of p%d", region->parent);
        append_coords(text, "at", &region->point);
    }
    append(text, ", %s to %s of r%d", point_text(region->box.lo, region->dims).chars,
           point_text(region->box.hi, region->dims).chars, region->root);
}

static void append_partition(struct text *text, const struct program *program, int handle) {
    const struct partition *partition = &program->partitions[handle];
    append(text, "p%d = r%d", handle, partition->region);
    if (partition->mesh != NONE) {
        append(text, " sharded over m%d as \"%s\"", partition->mesh,
               shard_spec(program, partition).chars);
        return;
    }
    append_coords(text, "in blocks", &partition->grid);
    append_coords(text, "with halo", &partition->halo);
}

static void append_mesh(struct text *text, const struct program *program, int handle,
                        int rank_count) {
    const struct mesh *mesh = &program->meshes[handle];
    append(text, "m%d = mesh", handle);
    for (int a = 0; a < mesh->shape.count; a++)
        append(text, " %s=%" PRId64, mesh->names[a], mesh->shape.at[a]);
    if (mesh->parent != NONE)
        append(text, ", the slice of m%d where %s is %" PRId64, mesh->parent,
               program->meshes[mesh->parent].names[mesh->sliced_axis], mesh->sliced_index);

    int ranks[MAX_RANKS];
    int count = mesh_ranks(mesh, rank_count, ranks);
    for (int r = 0; r < count; r++)
        append(text, "%s %d", r ? "" : " on ranks", ranks[r]);
}

static void append_launch(struct text *text, const struct program *program,
                          const struct launch *launch, int rank_count) {
    static const char *const privileges[] = {"", "READ", "WRITE", "READ_WRITE", "REDUCE"};
    static const char *const ops[] = {"", ", SUM", ", PROD", ", MIN", ", MAX"};
    append(text, "%s%s of task %d:", launch->refused ? "refused " : "",
           launch->index ? "index launch" : "launch", (int)launch->task);
    for (int u = 0; u < launch->use_count; u++) {
        const struct use *use = &launch->uses[u];
        bool whole = use->partition == NONE;
        append(text, " %s(%c%d%s)", privileges[use->privilege], whole ? 'r' : 'p',
               whole ? use->region : use->partition, ops[use->op]);
    }
    append_coords(text, "grid", &launch->grid);
    if (launch->axes)
        append(text, " axes \"%s\"", axes_text(&program->meshes[launch->mesh], launch->axes).chars);
    if (launch->tag) append(text, " tag %" PRIu64, launch->tag);

    tsr_coords grid = launch_grid(program, launch);
    for (int64_t p = 0; launch->pins_salt && p < grid_volume(&grid); p++)
        append(text, "%s %d", p ? "" : " ranks", launch_pin(launch, p, rank_count));
}

struct text call_text(const struct program *program, int c, int rank_count) {
    static const char *const verbs[] = {
        [CALL_DESTROY_REGION] = "destroy r",
        [CALL_DESTROY_PARTITION] = "destroy p",
        [CALL_FILL] = "fill r",
        [CALL_WRITE] = "write r",
        [CALL_READ] = "read r",
    };
    const struct call *call = &program->calls[c];
    struct text text = {""};
    append(&text, "seed %d, call %d: ", program->seed, c);
    switch (call->kind) {
    case CALL_REGION:
        append_region(&text, program, call->handle);
        break;
    case CALL_PARTITION:
        append_partition(&text, program, call->handle);
        break;
    case CALL_MESH:
        append_mesh(&text, program, call->handle, rank_count);
        break;
    case CALL_LAUNCH:
        append_launch(&text, program, &call->launch, rank_count);
        break;
    case CALL_WAIT:
        append(&text, "wait");
        break;
    default:
        append(&text, "%s%d", verbs[call->kind], call->handle);
    }
    return text;
}
