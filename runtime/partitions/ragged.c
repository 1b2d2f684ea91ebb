/* The public calls on ragged partitions. Apart from creation, they are ordinary launches that copy
 * the pieces or their lengths to and from regions. */
#include "runtime/partitions/ragged.h"

#include "runtime/partitions/partitions.h"

#define DESC(type, site, ...) (&(type){.header = {sizeof(type), site}, __VA_ARGS__})

/* One element for each piece. */
static tsr_partition *partition_by_element(tsr_region *region, const tsr_coords *grid,
                                           tsr_list ranks, tsr_site site) {
    return (tsr_partition_create)(region,
                                  DESC(tsr_partition_desc, site, .blocks = *grid, .ranks = ranks));
}

/* Destroys a region of the runtime's own, even if an error stands. */
static void discard(tsr_region *given, tsr_site site) {
    tsr_region *region = handle_if_live(given);
    if (!region) return;
    call_log_forget_region(region->handle.rt, region->root);
    region_discard(region, site);
}

static void make_ragged(tsr_partition *partition) {
    tsr_region *region = partition->region;
    struct root *root = region->root;
    int sizes[TSR_MAX_FIELDS];
    for (int f = 0; f < root->all->count; f++)
        sizes[f] = root->all->at[f]->info->size;
    int *rank_of = NEW_ARRAY(int, (size_t)region->volume);
    for (int64_t piece = 0; piece < region->volume; piece++)
        rank_of[piece] = partition_home(partition, piece);
    root->ragged = ragged_create(&region->handle.rt->data->exchange, root->name, &partition->grid,
                                 sizes, root->all->count, rank_of);
    region->handle.is_ragged = partition->handle.is_ragged = true;
    /* No plan or recording of a dense region of the same structure may serve it. */
    region->key = digest_string(region->key, "ragged");
    partition->key = digest_string(partition->key, "ragged");
}

tsr_partition *(tsr_ragged_create)(tsr_runtime *rt, const tsr_ragged_desc *given) {
    tsr_ragged_desc desc;
    if (API_BEGIN(rt, given, &desc)) return NULL;
    tsr_site site = desc.header.site;
    if (name_check(rt, site, desc.name, "ragged partition")) return NULL;
    const tsr_coords *grid = &desc.grid;
    if (grid->count < 1 || grid->count > TSR_MAX_DIMS || grid_size(grid) < 0 ||
        grid_size(grid) > MAX_LISTED) {
        refuse(rt, site, TSR_ERROR_ARGUMENT,
               "ragged partition \"%s\" needs a .grid of 1 to %d axes and 1 to %d pieces",
               desc.name ? desc.name : "unnamed", TSR_MAX_DIMS, MAX_LISTED);
        return NULL;
    }
    call_log_call(rt, "tsr_ragged_create", desc.name, 0);
    tsr_region *region =
        (tsr_region_create)(rt, DESC(tsr_region_desc, site, .name = desc.name, .dtype = desc.dtype,
                                     .shape = *grid, .fields = desc.fields));
    tsr_partition *partition = region ? partition_by_element(region, grid, desc.ranks, site) : NULL;
    if (!partition) {
        discard(region, site);
        return NULL;
    }
    make_ragged(handle_from_program(partition));
    disposal_note_handle(rt, DISPOSAL_UNKNOWN_BYTES);
    return partition;
}

/* ---- Images ---- */

static tsr_status measure(tsr_call *call) {
    *(int64_t *)tsr_call_view(call, 1).data = tsr_call_view(call, 0).hi[0];
    return TSR_OK;
}

/* Copies access 0 to access 1, of which one is ragged. */
static tsr_status copy_piece(tsr_call *call) {
    tsr_view from = tsr_call_view(call, 0);
    int64_t length = from.hi[0] - from.lo[0];
    bool to_ragged = call_node(call)->ragged[1].ragged;
    tsr_status status = to_ragged ? tsr_call_resize(call, 1, length) : TSR_OK;
    for (int f = 0, count = call_operand_count(call) / 2; !status && length && f < count; f++) {
        from = call_operand_view(call, f);
        memcpy(call_operand_view(call, count + f).data, from.data,
               (size_t)(length * from.element_size));
    }
    return status;
}

static tsr_coords piece_number(tsr_coords point, const void *grid) {
    int64_t number = 0;
    for (int a = 0; a < point.count; a++)
        number = number * ((const int64_t *)grid)[a] + point.at[a];
    return TSR_POINT(number);
}

static const tsr_partition *partition_of(const struct ragged_image *image) {
    return handle_from_program(image->ragged);
}

static tsr_list ranks_of(const struct ragged_image *image) {
    const struct ragged *ragged = partition_of(image)->region->root->ragged;
    return TSR_ARRAY(ragged->rank_of, ragged->piece_count);
}

/* Each point runs where its piece is. */
static tsr_status launch_at_pieces(const struct ragged_image *image, const char *name,
                                   tsr_task_fn function, tsr_access from, tsr_access to) {
    tsr_runtime *rt = partition_of(image)->handle.rt;
    tsr_task *task =
        (tsr_task_create)(rt, DESC(tsr_task_desc, image->site, .name = name, .cpu = function));
    return (tsr_index_launch)(rt, DESC(tsr_launch_desc, image->site, .task = task,
                                       .access = TSR_ACCESS(from, to), .ranks = ranks_of(image)));
}

static tsr_status copy_pieces(const struct ragged_image *image, bool to_ragged) {
    const tsr_projection *by_number =
        &(tsr_projection){sizeof *by_number, .function = piece_number,
                          .args = TSR_VALUE(partition_of(image)->grid.at)};
    if (to_ragged)
        return launch_at_pieces(image, "tsr_restore", copy_piece,
                                TSR_READ(image->pieces, .projection = by_number),
                                TSR_WRITE(image->ragged));
    return launch_at_pieces(image, "tsr_ragged_flatten", copy_piece, TSR_READ(image->ragged),
                            TSR_WRITE(image->pieces, .projection = by_number));
}

static tsr_status set_lengths(const struct ragged_image *image) {
    tsr_partition *each = partition_by_element(image->lengths, &partition_of(image)->grid,
                                               (tsr_list){0}, image->site);
    return launch_at_pieces(image, "tsr_ragged_lengths", measure, TSR_READ(image->ragged),
                            TSR_WRITE(each));
}

static tsr_status read_lengths(const struct ragged_image *image, int64_t *lengths, size_t count) {
    return (tsr_region_read)(image->lengths, DESC(tsr_read_desc, image->site, .data = lengths,
                                                  .size = count * sizeof *lengths));
}

const char *ragged_name_of(tsr_target target) {
    const tsr_partition *partition = target.region ? NULL : handle_if_live(target.partition);
    return partition && partition->handle.is_ragged ? partition->region->root->name : NULL;
}

tsr_status ragged_image_begin(struct ragged_image *image, tsr_partition *ragged, bool is_whole,
                              tsr_site site) {
    *image = (struct ragged_image){.ragged = ragged, .site = site};
    tsr_status status = HANDLE_BEGIN_EVEN_RAGGED(ragged, site, "ragged partition");
    if (status) return status;
    tsr_runtime *rt = ragged->handle.rt;
    const struct root *root = ragged->region->root;
    if (!root->ragged)
        return REFUSE(rt, site, "this partition of region \"%s\" is not ragged", root->name);
    if (is_whole && ragged->fields->count < root->all->count)
        return REFUSE(rt, site, "a checkpoint takes all the fields of ragged partition \"%s\"",
                      root->name);
    image->lengths = (tsr_region_create)(rt, DESC(tsr_region_desc, site, .name = root->name,
                                                  .dtype = TSR_I64, .shape = ragged->grid));
    return tsr_error(rt);
}

static void create_elements(struct ragged_image *image, const tsr_box *boxes, size_t count) {
    const tsr_partition *ragged = partition_of(image);
    tsr_field fields[TSR_MAX_FIELDS];
    for (int f = 0; f < ragged->fields->count; f++) {
        const struct field_info *info = ragged->fields->at[f]->info;
        fields[f] = (tsr_field){info->name, info->dtype, (size_t)info->size};
    }
    image->elements =
        (tsr_region_create)(ragged->handle.rt,
                            DESC(tsr_region_desc, image->site, .name = ragged->region->root->name,
                                 .shape = boxes[count - 1].hi,
                                 .fields = TSR_ARRAY(fields, ragged->fields->count)));
    if (image->elements)
        image->pieces =
            (tsr_partition_create)(image->elements, DESC(tsr_partition_desc, image->site,
                                                         .boxes = TSR_ARRAY(boxes, count),
                                                         .ranks = ranks_of(image)));
}

tsr_status ragged_image_lay_out(struct ragged_image *image) {
    const tsr_partition *ragged = partition_of(image);
    size_t count = (size_t)grid_size(&ragged->grid);
    int64_t *lengths = NEW_ARRAY(int64_t, count);
    tsr_box *boxes = NEW_ARRAY(tsr_box, count);
    tsr_status status = read_lengths(image, lengths, count);
    int64_t end = 0;
    for (size_t piece = 0; !status && piece < count; piece++) {
        boxes[piece].lo = TSR_POINT(end);
        if (lengths[piece] < 0 || __builtin_add_overflow(end, lengths[piece], &end))
            status =
                refuse(ragged->handle.rt, image->site, TSR_ERROR_FILE,
                       "the saved lengths of \"%s\" are impossible", ragged->region->root->name);
        boxes[piece].hi = TSR_POINT(end);
    }
    if (!status) create_elements(image, boxes, count);
    free(lengths);
    free(boxes);
    return tsr_error(ragged->handle.rt);
}

tsr_status ragged_image_take(struct ragged_image *image) {
    return set_lengths(image) ?: ragged_image_lay_out(image) ?: copy_pieces(image, false);
}

tsr_status ragged_image_put_back(const struct ragged_image *image) {
    return copy_pieces(image, true);
}

void ragged_image_free(struct ragged_image *image) {
    discard(image->lengths, image->site);
    discard(image->elements, image->site);
}

tsr_status(tsr_ragged_lengths)(tsr_partition *ragged, int64_t *lengths, size_t count,
                               tsr_site site) {
    struct ragged_image image;
    tsr_status status = ragged_image_begin(&image, ragged, false, site)
                            ?: set_lengths(&image) ?: read_lengths(&image, lengths, count);
    ragged_image_free(&image);
    return status;
}

tsr_region *(tsr_ragged_flatten)(tsr_partition *ragged, tsr_site site) {
    struct ragged_image image;
    tsr_region *elements = NULL;
    if (!ragged_image_begin(&image, ragged, false, site) && !ragged_image_take(&image)) {
        elements = image.elements;
        image.elements = NULL;
    }
    ragged_image_free(&image);
    return elements;
}
