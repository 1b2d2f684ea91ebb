/* Partitions by colour, image and preimage, and their unions, intersections and differences. */
#include "runtime/partitions/partitions.h"

#include <inttypes.h>

/* Appends a member, or merges it into the last one if it continues that range. */
static void add_member(peer_buffer *found, struct member member) {
    struct member *last = found->count ? (struct member *)(found->at + found->count) - 1 : NULL;
    if (last && last->piece == member.piece && member.lo >= last->lo && member.lo <= last->hi)
        last->hi = max64(last->hi, member.hi);
    else
        peer_buffer_append(found, &member, sizeof member);
}

static tsr_range within(const struct frame *frame, tsr_range range) {
    return (tsr_range){max64(range.lo, 0), min64(range.hi, box_volume(&frame->box))};
}

/* Begins a call that partitions a region by the data of a source, and accepts both handles. */
static tsr_status begin(tsr_region **region, tsr_target *source, const char *what, tsr_site site) {
    tsr_runtime *rt = runtime_of(*region) ?: runtime_of_target(*source);
    tsr_status status = api_begin(rt, site);
    if (!status) status = HANDLE_ACCEPT(rt, site, *region, "region");
    return status ? status : target_accept(rt, site, source, what);
}

static tsr_status check_count(const tsr_region *region, int64_t count, tsr_site site) {
    if (count >= 1 && count <= MAX_LISTED) return TSR_OK;
    return REFUSE(
        region->handle.rt, site,
        "a partition of region \"%s\" that is made from data has 1 to %d pieces, not %" PRId64,
        region->root->name, MAX_LISTED, count);
}

/* ---- By colour ---- */

static void visit_colour(const struct scan *scan, struct cursor *cursor, int piece,
                         peer_buffer *found) {
    (void)piece;
    int64_t colour = cursor_range(cursor).lo;
    if (colour >= 0 && colour < *(const int64_t *)scan->context)
        add_member(found, (struct member){colour, cursor->index, cursor->index + 1});
}

tsr_partition *(tsr_partition_by_colour)(tsr_region *region, tsr_target colours, int64_t count,
                                         tsr_site site) {
    struct scan scan = {.visit = visit_colour, .context = &count};
    if (begin(&region, &colours, "region of colours", site) || check_count(region, count, site) ||
        check_same_shape(region, target_region(colours), site))
        return NULL;
    call_log_use(region->handle.rt, "tsr_partition_by_colour", TSR_TARGET(region), NULL,
                 (uint64_t)count);
    if (scan_run(&scan, colours, site)) return NULL;
    struct sets *sets = assembly_begin(region, (int)count);
    assembly_add(sets, scan.found, scan.piece_count);
    return handle_to_program(assembly_end(sets, region, (tsr_partition){.grid = {1, {count}}}));
}

/* ---- Image ---- */

/* Until finish_image runs, the list holds plain ranges rather than members. */
static void visit_image(const struct scan *scan, struct cursor *cursor, int piece,
                        peer_buffer *found) {
    (void)piece;
    tsr_range range = within(scan->context, cursor_range(cursor));
    if (range.lo < range.hi) peer_buffer_append(found, &range, sizeof range);
}

static void finish_image(const struct scan *scan, int piece, peer_buffer *found) {
    run_list runs = {(tsr_range *)found->at, found->count / 2, found->count / 2};
    runs_normalise(&runs, scan->context);
    *found = (peer_buffer){0};
    VEC_EACH(run, &runs)
        add_member(found, (struct member){piece, run->lo, run->hi});
    VEC_FREE(&runs);
}

tsr_partition *(tsr_partition_image)(tsr_region *region, tsr_partition *indices, tsr_site site) {
    tsr_target source = TSR_TARGET(indices);
    if (begin(&region, &source, "partition of indices", site)) return NULL;
    indices = source.partition;
    if (check_count(region, indices->tiling.tile_count, site)) return NULL;
    struct scan scan = {visit_image, finish_image, &region->root->frame, .takes_ranges = true};
    call_log_use(region->handle.rt, "tsr_partition_image", TSR_TARGET(region), NULL, 0);
    if (scan_run(&scan, source, site)) return NULL;
    struct sets *sets = assembly_begin(region, indices->tiling.tile_count);
    assembly_add(sets, scan.found, scan.piece_count);
    return handle_to_program(assembly_end(sets, region, partition_draft_like(indices)));
}

/* ---- Preimage ---- */

/* Every rank knows dense pieces, so it can look them up itself. */
static void visit_dense(const struct scan *scan, struct cursor *cursor, int piece,
                        peer_buffer *found) {
    (void)piece;
    const tsr_partition *pieces = scan->context;
    const struct frame *frame = &pieces->region->root->frame;
    int64_t row = frame->box.hi[frame->dims - 1];
    tsr_range range = within(frame, cursor_range(cursor));
    for (int64_t end; range.lo < range.hi; range.lo = end) {
        end = min64(range.hi, range.lo - range.lo % row + row);
        struct box box = frame_run_box(frame, (tsr_range){range.lo, end});
        if (pieces->tiling.disjoint && box_contains(&cursor->last_box, &box)) {
            add_member(found, (struct member){cursor->last_tile, cursor->index, cursor->index + 1});
            continue;
        }
        for (struct tile_walk next = tiling_walk(&pieces->tiling, &box); tile_walk_next(&next);) {
            add_member(found, (struct member){next.tile, cursor->index, cursor->index + 1});
            cursor->last_box = next.box;
            cursor->last_tile = next.tile;
        }
    }
}

/* For sparse pieces, the list collects marks for the index table. */
static void visit_sparse(const struct scan *scan, struct cursor *cursor, int piece,
                         peer_buffer *found) {
    (void)scan;
    (void)piece;
    tsr_range range = cursor_range(cursor);
    peer_buffer_append(found, &(struct mark){range.lo, range.hi, cursor->index, 0},
                       sizeof(struct mark));
}

/* Pairs each pointer, on side 0, with each run of a piece that it meets. */
static void join(const mark_list *marks, peer_buffer *found) {
    mark_list open[2] = {{0}, {0}};
    VEC_EACH(mark, marks) {
        mark_list *others = &open[!mark->side];
        size_t kept = 0;
        VEC_EACH(other, others) {
            if (other->hi <= mark->lo) continue;
            int64_t index = mark->side ? other->label : mark->label;
            add_member(found,
                       (struct member){mark->side ? mark->label : other->label, index, index + 1});
            others->at[kept++] = *other;
        }
        others->count = kept;
        VEC_PUSH(&open[mark->side], *mark);
    }
    VEC_FREE(&open[0]);
    VEC_FREE(&open[1]);
}

static void look_up_in_index_table(struct scan *scan, struct sets *pieces) {
    sets_list_runs(pieces);
    struct index_table index_table =
        index_table_open(pieces->exchange, &pieces->frame, &pieces->tiling.bounds);
    for (peer_buffer *list = scan->found; list < scan->found + scan->piece_count; list++) {
        for (size_t at = 0; at < list->count; at += 4)
            index_table_post(&index_table, *(const struct mark *)(list->at + at));
        VEC_FREE(list);
    }
    for (int k = 0; k < pieces->kept_count; k++) {
        VEC_EACH(run, &pieces->kept[k])
            index_table_post(&index_table,
                             (struct mark){run->lo, run->hi, pieces->first_kept + k, 1});
    }
    mark_list marks = index_table_close(&index_table);
    join(&marks, scan->found);
    VEC_FREE(&marks);
}

tsr_partition *(tsr_partition_preimage)(tsr_region *region, tsr_target indices,
                                        tsr_partition *pieces, tsr_site site) {
    if (begin(&region, &indices, "region of indices", site) ||
        HANDLE_ACCEPT(region->handle.rt, site, pieces, "partition that they point into") ||
        check_count(region, pieces->tiling.tile_count, site) ||
        check_same_shape(region, target_region(indices), site))
        return NULL;
    struct scan scan = {pieces->sets ? visit_sparse : visit_dense, NULL, pieces,
                        .takes_ranges = true};
    call_log_use(region->handle.rt, "tsr_partition_preimage", TSR_TARGET(region), NULL,
                 call_log_key_of(TSR_TARGET(pieces)));
    if (scan_run(&scan, indices, site)) return NULL;
    if (pieces->sets) look_up_in_index_table(&scan, pieces->sets);
    struct sets *sets = assembly_begin(region, pieces->tiling.tile_count);
    assembly_add(sets, scan.found, scan.piece_count);
    return handle_to_program(assembly_end(sets, region, partition_draft_like(pieces)));
}

/* ---- Set operations ---- */

tsr_partition *tsr_partition_combine(tsr_partition *a, tsr_partition *b, tsr_set_op op,
                                     tsr_site site) {
    tsr_runtime *rt = runtime_of(a) ?: runtime_of(b);
    if (api_begin(rt, site) || HANDLE_ACCEPT(rt, site, a, "first partition") ||
        HANDLE_ACCEPT(rt, site, b, "second partition") ||
        check_same_shape(a->region, b->region, site) || check_same_grid(a, b, site) ||
        check_count(a->region, a->tiling.tile_count, site))
        return NULL;
    if (op < TSR_UNION || op > TSR_DIFFERENCE) {
        refuse(rt, site, TSR_ERROR_ARGUMENT,
               "cannot combine partitions of region \"%s\": %d is no set operation",
               a->region->root->name, (int)op);
        return NULL;
    }

    static const char *const calls[] = {"tsr_partition_union", "tsr_partition_intersection",
                                        "tsr_partition_difference"};
    call_log_use(rt, calls[op - TSR_UNION], TSR_TARGET(a), NULL, call_log_key_of(TSR_TARGET(b)));
    struct sets *sets = assembly_begin(a->region, a->tiling.tile_count);
    for (int k = 0; k < sets->kept_count; k++) {
        run_list other = {0};
        piece_runs(a, sets->first_kept + k, &sets->kept[k]);
        piece_runs(b, sets->first_kept + k, &other);
        runs_normalise(&sets->kept[k], &sets->frame);
        runs_normalise(&other, &sets->frame);
        runs_combine(&sets->kept[k], &other, &sets->frame, op);
        VEC_FREE(&other);
    }
    tsr_partition *made = assembly_end(sets, a->region, partition_draft_like(a));
    if (made) {
        made->fields = a->fields;
        made->key = digest_join(made->key, a->fields->key);
    }
    return handle_to_program(made);
}
