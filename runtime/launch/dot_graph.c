/* Each field has a list of its uses, with the elements of each that have not been overwritten. A
 * new use follows those that it overlaps and conflicts with. */
#include "runtime/launch/dot_graph.h"

#include "base/text.h"
#include "data/coherence/field.h"

#include <errno.h>

/* Graphviz takes minutes over more calls. More pieces than this count as the box around them. */
enum { MOST_CALLS = 1000, MOST_BOXES = 1024 };

struct past_use {
    int call;
    tsr_privilege privilege;
    tsr_op op;
    bool is_exact; /* or else its boxes have more than its elements */
    box_list boxes;
};

typedef VEC(struct past_use) history;

struct dot_graph {
    FILE *out;
    char *path;
    bool can_seek;
    int calls;
    struct table histories; /* by field */
};

static tsr_status cannot_write(const char *path, struct error *error) {
    return error_set(error, TSR_ERROR_FILE, "cannot write TSR_GRAPH to \"%s\": %s", path,
                     strerror(errno));
}

/* The file is whole after each call, in case the job never ends. */
static void close_for_now(struct dot_graph *dot_graph) {
    if (!dot_graph->can_seek) return;
    fputs("}\n", dot_graph->out);
    fseek(dot_graph->out, -2, SEEK_CUR);
}

struct dot_graph *dot_graph_open(const char *path, struct error *error) {
    FILE *out = fopen(path, "we");
    if (!out) {
        cannot_write(path, error);
        return NULL;
    }
    struct dot_graph *dot_graph = NEW(struct dot_graph);
    *dot_graph = (struct dot_graph){out, memory_string(path), .can_seek = ftell(out) == 0};
    fputs("digraph tessera {\n  node [shape=box];\n", out);
    close_for_now(dot_graph);
    return dot_graph;
}

static void history_drop(void *unused, void *value) {
    (void)unused;
    history *uses = value;
    VEC_EACH(use, uses)
        VEC_FREE(&use->boxes);
    VEC_FREE(uses);
    free(uses);
}

tsr_status dot_graph_close(struct dot_graph *dot_graph, struct error *error) {
    if (!dot_graph) return TSR_OK;
    fputs("}\n", dot_graph->out);
    bool has_failed = ferror(dot_graph->out);
    tsr_status status =
        fclose(dot_graph->out) || has_failed ? cannot_write(dot_graph->path, error) : TSR_OK;
    table_clear(&dot_graph->histories, history_drop, NULL);
    free(dot_graph->path);
    free(dot_graph);
    return status;
}

/* Within a label, where Graphviz would also read entities. */
static void put_text(FILE *out, const char *text) {
    for (int size; *text; text += size ? size : 1) {
        size = text_character_size(text);
        if (!size || (unsigned char)*text < ' ')
            fputc('?', out);
        else if (*text == '&')
            fputs("&amp;", out);
        else
            fprintf(out, "%s%.*s", *text == '"' || *text == '\\' ? "\\" : "", size, text);
    }
}

static struct past_use use_of(const struct requirement *requirement, int call) {
    const struct distribution *distribution = requirement->distribution;
    struct past_use use = {call, requirement->privilege, requirement->op,
                           .is_exact = !requirement->footprint};
    int tiles = distribution_tile_count(distribution);
    if (distribution_complete(distribution) || tiles > MOST_BOXES) {
        use.is_exact &= distribution_complete(distribution);
        VEC_PUSH(&use.boxes, distribution->bounds);
        return use;
    }
    for (int tile = 0; tile < tiles; tile++)
        VEC_PUSH(&use.boxes, distribution_tile(distribution, tile));
    return use;
}

static bool conflict(const struct past_use *earlier, const struct past_use *later) {
    if (earlier->privilege == TSR_PRIVILEGE_READ && later->privilege == TSR_PRIVILEGE_READ)
        return false;
    if (earlier->op && earlier->op == later->op) return false;
    VEC_EACH(a, &earlier->boxes)
        VEC_EACH(b, &later->boxes)
            if (box_overlaps(a, b)) return true;
    return false;
}

static void put_edge(FILE *out, const struct field_info *info, const struct past_use *earlier,
                     const struct past_use *later) {
    bool carries_data =
        earlier->privilege != TSR_PRIVILEGE_READ && later->privilege != TSR_PRIVILEGE_WRITE;
    fprintf(out, "  %d -> %d [label=\"", earlier->call, later->call);
    put_text(out, info->region_name);
    if (strcmp(info->name, DEFAULT_FIELD) != 0) {
        fputc('.', out);
        put_text(out, info->name);
    }
    fprintf(out, "\\n%s, %s\"%s%s];\n", privilege_name(earlier->privilege),
            privilege_name(later->privilege), carries_data ? "" : " color=gray fontcolor=gray",
            earlier->is_exact && later->is_exact ? "" : " style=dashed");
}

static history *history_of(struct dot_graph *dot_graph, const struct field *field) {
    struct digest key = digest_add(DIGEST_EMPTY, field->store->serial);
    history *uses = table_find(&dot_graph->histories, key);
    if (!uses) table_insert(&dot_graph->histories, key, uses = NEW(history));
    return uses;
}

static void overwrite(history *uses, const struct past_use *writer) {
    size_t kept = 0;
    VEC_EACH(use, uses) {
        for (size_t b = 0; use->call != writer->call && b < writer->boxes.count; b++)
            box_list_subtract(&use->boxes, 0, &writer->boxes.at[b]);
        if (use->boxes.count)
            uses->at[kept++] = *use;
        else
            VEC_FREE(&use->boxes);
    }
    uses->count = kept;
}

static void add_uses(struct dot_graph *dot_graph, const struct requirement *requirements,
                     int count) {
    struct past_use *uses = NEW_ARRAY(struct past_use, (size_t)count);
    for (int c = 0; c < count; c++) {
        uses[c] = use_of(&requirements[c], dot_graph->calls);
        const history *past = history_of(dot_graph, requirements[c].field);
        VEC_EACH(earlier, past)
            if (conflict(earlier, &uses[c]))
                put_edge(dot_graph->out, requirements[c].field->info, earlier, &uses[c]);
    }
    for (int c = 0; c < count; c++) {
        history *past = history_of(dot_graph, requirements[c].field);
        if (uses[c].is_exact && !uses[c].op && uses[c].privilege != TSR_PRIVILEGE_READ)
            overwrite(past, &uses[c]);
        VEC_PUSH(past, uses[c]);
    }
    free(uses);
}

void dot_graph_add(struct dot_graph *dot_graph, const char *name, int64_t points, tsr_site site,
                   const struct requirement *requirements, int requirement_count) {
    if (!dot_graph || dot_graph->calls > MOST_CALLS) return;
    FILE *out = dot_graph->out;
    if (++dot_graph->calls > MOST_CALLS) {
        fprintf(out, "  label=\"the first %d calls\";\n", MOST_CALLS);
    } else {
        fprintf(out, "  %d [label=\"", dot_graph->calls);
        put_text(out, name);
        if (points > 1) fprintf(out, ", %lld points", (long long)points);
        fputs("\\n", out);
        put_text(out, site_text(site).text);
        fprintf(out, "\"%s];\n", points ? "" : " shape=ellipse");
        add_uses(dot_graph, requirements, requirement_count);
    }
    close_for_now(dot_graph);
}
