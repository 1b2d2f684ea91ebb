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
        if (split->count && shard->granule.count) append(&text, ":%" PRId64, shard->granule.at[d]);
    }
    return text;
}

struct text fields_text(const struct fields *fields) {
    struct text text = {""};
    for (int f = 0; f < fields->count; f++)
        append(&text, "%s%s", f ? "," : "", field_name(fields->at[f]));
    return text;
}

/* Lists the axes in reverse, to check that points are numbered in the mesh's order regardless. */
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

static void append_box(struct text *text, const struct box *box, int dims) {
    append(text, " %s to %s", point_text(box->lo, dims).chars, point_text(box->hi, dims).chars);
}

static void append_ranks(struct text *text, uint64_t salt, int64_t count, int rank_count) {
    for (int64_t p = 0; salt && p < count; p++)
        append(text, "%s %d", p ? "" : " ranks", pick_rank(salt, p, rank_count));
}

static void append_region(struct text *text, const struct program *program, int handle) {
    const struct region *region = &program->regions[handle];
    append(text, "r%d = %s", handle, region->kind == ROOT ? "region" : "");
    for (int f = 0; region->kind == ROOT && f < region->type_count; f++)
        append(text, " %s:%d", tsr_dtype_name(region->types[f].dtype), region->types[f].size);
    if (region->kind == SUBREGION) append(text, "subregion of r%d", region->parent);
    if (region->kind == PIECE) {
        append(text, "piece of p%d", region->parent);
        append_coords(text, "at", &region->point);
    }
    append(text, " [%s], %" PRId64 " elements in", fields_text(&region->fields).chars,
           region->piece.count);
    append_box(text, &region->piece.view, region->dims);
    append(text, " of r%d", region->root);
}

static void append_layout(struct text *text, const tsr_layout *layout) {
    append(text, " orders %u%s", layout->orders, layout->interleaved ? " interleaved" : "");
    append_coords(text, "tile", &layout->tile);
    if (layout->swizzle) append(text, " swizzle %d", layout->swizzle);
    if (layout->alignment) append(text, " alignment %d", layout->alignment);
    if (layout->padding) append(text, " padding %d", layout->padding);
}

static const char *const privileges[] = {"", "READ", "WRITE", "READ_WRITE", "REDUCE", "APPEND"};
static const char *const ops[] = {"", " SUM", " PROD", " MIN", " MAX", " XOR", " XNOR"};

static void append_use(struct text *text, const struct use *use) {
    static const char *const projections[] = {"", " projected", " mirrored", " scrambled"};
    bool whole = use->partition == NONE;
    append(text, " %s(%c%d[%s]%s%s%s%s", privileges[use->privilege], whole ? 'r' : 'p',
           whole ? use->region : use->partition, fields_text(&use->fields).chars, ops[use->op],
           use->packed ? " packed" : "", projections[use->projection.kind],
           use->projection.wrap ? " wrap" : "");
    append_coords(text, "shift", &use->projection.shift);
    append_coords(text, "axes", &use->projection.axes);
    if (use->layout.orders) append_layout(text, &use->layout);
    if (use->index_limit) append(text, " indices below %" PRId64, use->index_limit);
    append(text, ")");
}

static void append_partition(struct text *text, const struct program *program, int handle,
                             int rank_count) {
    static const char *const kinds[PARTITION_KINDS] = {
        "blocks", "tile",     "shard", "boxes",        "like",      "colour",
        "image",  "preimage", "union", "intersection", "difference"};
    const struct partition *partition = &program->partitions[handle];
    enum partition_kind kind = partition->kind;
    append(text, "p%d = r%d[%s] by %s%s%s", handle, partition->region,
           fields_text(&partition->fields).chars, partition->cyclic ? "cyclic " : "",
           partition->periodic ? "periodic " : "", kinds[kind]);
    append_coords(text, "of", &partition->cut);
    append_coords(text, "in granules of", &partition->granule);
    append_coords(text, partition->coarsens ? "coarsened by" : "refined by", &partition->scale);
    if (partition->weights.count) append(text, " with weights");
    append_coords(text, "with halo", &partition->halo);
    if (kind == BY_SHARD)
        append(text, " over m%d as \"%s\"", partition->mesh, shard_spec(program, partition).chars);
    if (kind == BY_LIKE || kind >= BY_PREIMAGE) append(text, " of p%d", partition->base);
    if (kind >= BY_UNION) append(text, " and p%d", partition->other);
    if (partition->source.fields.count) append_use(text, &partition->source);
    append_coords(text, partition->sparse ? "sparse, grid" : "dense, grid", &partition->grid);
    append_ranks(text, partition->homes_salt, grid_volume(&partition->grid), rank_count);
    for (int64_t b = 0; kind <= BY_BOXES && partition->boxes && b < partition->grid.at[0]; b++)
        append_box(text, &partition->boxes[b], program->regions[partition->region].dims);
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

static void append_ragged_use(struct text *text, const struct ragged_use *ragged) {
    if (!ragged->use.privilege) return;
    append(text, " %s(ragged r%d", privileges[ragged->use.privilege], ragged->use.region);
    if (ragged->piece != NONE) append(text, " piece %d", ragged->piece);
    if (ragged->reach != NONE) append(text, " reach %d", ragged->reach);
    append(text, "%s%s)", ragged->shift ? " shifted" : "", ragged->scatters ? " scattered" : "");
}

static void append_children(struct text *text, struct children children) {
    for (const struct child *child = children.at; children.count--; child++) {
        append(text, " {%s", child->works_last ? "late child" : "child");
        append_coords(text, "grid", &child->grid);
        for (const struct part *part = child->parts; part < child->parts + child->part_count;
             part++) {
            append(text, " %s(%d%s", privileges[part->privilege], part->access, ops[part->op]);
            for (int d = 0; d < TSR_MAX_DIMS && (part->from[d] || part->to[d]); d++)
                append(text, " %d:%d", part->from[d], part->to[d]);
            append_coords(text, part->by_tiles ? "tiles along" : "split", &part->split);
            append_coords(text, "halo", &part->halo);
            append(text, ")");
        }
        append_children(text, child->children);
        append(text, "}");
    }
}

static void append_launch(struct text *text, const struct program *program,
                          const struct launch *launch, int rank_count) {
    for (int u = 0; u < launch->use_count; u++)
        append_use(text, &launch->uses[u]);
    append_ragged_use(text, &launch->own);
    append_ragged_use(text, &launch->append);
    append_coords(text, "grid", &launch->grid);
    if (launch->axes)
        append(text, " axes \"%s\"", axes_text(&program->meshes[launch->mesh], launch->axes).chars);
    if (launch->replicated) append(text, " replicated");
    if (launch->tag) append(text, " tag %" PRIu64, launch->tag);

    tsr_coords grid = launch_grid(program, launch);
    append_ranks(text, launch->ranks_salt, grid_volume(&grid), rank_count);
    if (launch->children_run)
        append(text, " with child tasks%s", launch->children_run == ON_GPU ? " on the GPU" : "");
    append_children(text, launch->children);
}

static void append_host_call(struct text *text, const struct program *program,
                             const struct call *call, int rank_count) {
    append_use(text, &call->use);
    if (call->handle != NONE) append(text, " of call %d", call->handle);
    if (call->delay) append(text, " awaited after %d calls", call->delay);
    if (call->kind == CALL_ATTACH)
        append(text, " padding %d%s%s", call->buffers.padding,
               call->buffers.column_major ? " column-major" : "",
               call->buffers.on_gpu ? " on the GPU" : "");
    append_ranks(text, call->ranks_salt, use_piece_count(program, &call->use), rank_count);
}

struct text call_text(const struct program *program, int c, int rank_count) {
    static const char *const verbs[CALL_KINDS] = {"",
                                                  "",
                                                  "",
                                                  "ragged r",
                                                  "destroy ragged r",
                                                  "destroy r",
                                                  "destroy p",
                                                  "attach",
                                                  "detach",
                                                  "save",
                                                  "load",
                                                  "fill",
                                                  "discard",
                                                  "drop copies of",
                                                  "write",
                                                  "read",
                                                  "read ragged r",
                                                  "acquire",
                                                  "wait",
                                                  "copy",
                                                  "pack",
                                                  "launch"};
    const struct call *call = &program->calls[c];
    const struct launch *launch = &call->launch;
    struct text text = {""};
    append(&text, "seed %d, call %d: %s%s%s", program->seed, c, launch->refusal ? "refused " : "",
           launch->index ? "index " : "", verbs[call->kind]);
    if (call->kind == CALL_REGION) append_region(&text, program, call->handle);
    if (call->kind == CALL_PARTITION) append_partition(&text, program, call->handle, rank_count);
    if (call->kind == CALL_MESH) append_mesh(&text, program, call->handle, rank_count);
    if ((call->kind >= CALL_RAGGED && call->kind <= CALL_DESTROY_PARTITION) ||
        call->kind == CALL_READ_RAGGED)
        append(&text, "%d", call->handle);
    if (call->kind == CALL_RAGGED)
        append_coords(&text, "on grid", &program->regions[call->handle].grid);
    if (call->use.privilege) append_host_call(&text, program, call, rank_count);
    if (call->kind == CALL_LAUNCH) append(&text, " of task %d:", (int)launch->task);
    if (call->kind >= CALL_COPY) append_launch(&text, program, launch, rank_count);
    return text;
}
