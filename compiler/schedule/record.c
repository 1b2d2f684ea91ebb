/* Compiles a schedule's kernels, and records their launches as steps of the runtime. */
#include "compiler/backends/gpu/grid.h"
#include "compiler/backends/target.h"
#include "compiler/schedule/schedule.h"
#include "kernels/gemm.h"

/* What a kernel's launch needs besides its operands. */
struct work {
    tsr_tile_kernel *code;                /* the compiler's, unless it has a mistake */
    struct specialization specialization; /* that its first call will probably have */
    scalar_list scalars;
    bool takes_parameters;
    size_t first_argument; /* in the recording's, if it does */
};

struct recorder {
    struct recording *recording;
    const struct schedule *s;
    tsr_runtime *rt;
    tsr_site site;
    tsr_step *step;
};

bool compiler_dumps(const struct compiler *compiler, const char *stage) {
    return compiler->dump && !tsr_rank(compiler->rt) &&
           (strstr(compiler->dump, stage) || strstr(compiler->dump, "all"));
}

void compiler_dump(char *text) {
    if (text) fputs(text, stderr);
    free(text);
}

/* ---- Compiling in parallel ---- */

struct compilation {
    const struct schedule *s;
    VEC(const struct work *) kernels;
    atomic_size_t next;
};

/* A GPU's code depends on which tensors are aligned. The runtime pads all but short rows. */
static struct specialization guess_specialization(const struct kernel *k) {
    enum { LONGEST_UNPADDED = 10 * FRAME_ALIGNMENT };
    struct specialization guess = {0};
    for (int o = 0; o < k->operand_count; o++) {
        const struct value *v = k->operands[o].value;
        tsr_range piece[TSR_MAX_AXES] = {{0, v != NULL}};
        int last = v ? (int)max64(v->shape.count - 1, 0) : 0;
        if (v) operand_piece(k, &k->operands[o], &(struct point){0}, piece);
        int64_t bytes =
            v ? (piece[last].hi - piece[last].lo) * (int64_t)dtype_table[v->dtype].size : 0;
        bool is_ragged = bytes % FRAME_ALIGNMENT;
        guess.ragged |= (uint64_t)is_ragged << o;
        guess.aligned |= (uint64_t)(!last || !is_ragged || bytes > LONGEST_UNPADDED) << o;
    }
    return guess;
}

/* The kernel's task finds the code in a cache, or else reports the error. */
static void compile(const struct work *work, const tsr_gpu_info *gpu) {
    tsr_tile_error error = {0};
    if (gpu)
        gpu_precompile(work->code, &work->specialization, gpu, &error);
    else
        cpu_target.compile(NULL, work->code, &(struct specialization){0}, &error);
}

/* The ranks of a host share the cache on disk, so each starts at another kernel. */
static bool compile_next(struct compilation *c) {
    tsr_runtime *rt = c->s->compiler->rt;
    size_t next = atomic_fetch_add(&c->next, 1), count = c->kernels.count;
    size_t first = count * (size_t)tsr_rank(rt) / (size_t)tsr_rank_count(rt);
    if (next < count) compile(c->kernels.at[(first + next) % count], tsr_gpu(rt));
    return next < count;
}

static void *compile_all(void *compilation) {
    while (compile_next(compilation)) {
    }
    return NULL;
}

static void compile_in_parallel(struct compilation *c) {
    enum { MOST_THREADS = 64, NS_BETWEEN_REPORTS = 2000000000 };
    tsr_runtime *rt = c->s->compiler->rt;
    pthread_t threads[MOST_THREADS];
    int64_t wanted = min64(min64(tsr_worker_count(rt), (int64_t)c->kernels.count), MOST_THREADS);
    int started = 0;
    while (started + 1 < wanted && !thread_start(&threads[started], "tsr-compile", compile_all, c))
        started++;
    for (int64_t reported = clock_ns(); compile_next(c);) {
        size_t begun = atomic_load(&c->next);
        if (tsr_rank(rt) || begun >= c->kernels.count || clock_ns() - reported < NS_BETWEEN_REPORTS)
            continue;
        fprintf(stderr, "tessera: compiling %s: %zu of %zu kernels\n", c->s->name, begun,
                c->kernels.count);
        reported = clock_ns();
    }
    while (started--)
        pthread_join(threads[started], NULL);
}

/* A mistake in a kernel is reported when its task is made. */
static void generate_all(struct recording *recording, const struct schedule *s,
                         struct work *works) {
    struct compiler *compiler = s->compiler;
    struct compilation compilation = {.s = s};
    compiler->program_count++;
    for (size_t n = 0; n < s->kernels.count; n++) {
        const struct kernel *k = s->kernels.at[n];
        struct work *work = &works[n];
        if (k->kind != KERNEL_GENERATED) continue;
        struct tiles tiles = tiles_choose(compiler, k);
        work->code = kernel_generate(k, &tiles, &work->scalars);
        VEC_EACH(scalar, &work->scalars)
            work->takes_parameters |= scalar->parameter != NULL;
        work->first_argument = recording->arguments.count;
        for (size_t a = 0; work->takes_parameters && a < work->scalars.count; a++)
            VEC_PUSH(&recording->arguments, work->scalars.at[a]);
        if (tsr_tile_finish(work->code)) continue;
        tsr_tile_kernel *earlier = table_find(&compiler->compiled, work->code->digest);
        if (earlier) {
            tsr_tile_destroy(work->code);
            work->code = earlier;
            continue;
        }
        table_insert(&compiler->compiled, work->code->digest, work->code);
        work->specialization = guess_specialization(k);
        VEC_PUSH(&compilation.kernels, work);
        if (compiler_dumps(compiler, "tile")) compiler_dump(tsr_tile_print(work->code));
    }
    if (!tsr_is_dry_run(compiler->rt)) compile_in_parallel(&compilation);
    VEC_FREE(&compilation.kernels);
}

/* ---- Accesses ---- */

/* The number of a listed piece, from a point of the launch's grid. */
struct numbering {
    tsr_projection projection;
    int64_t strides[TSR_MAX_AXES];
};

static tsr_coords number_piece(tsr_coords point, const void *args) {
    const int64_t *strides = args;
    int64_t number = 0;
    for (int a = 0; a < point.count; a++)
        number += point.at[a] * strides[a];
    return TSR_POINT(number);
}

static tsr_box region_box(const struct kernel *k, const struct operand *operand, int64_t number) {
    const tsr_array_form *form = &operand->value->slot->form;
    struct point point = mesh_point(k->split.mesh, operand->axes, number);
    tsr_range piece[TSR_MAX_AXES];
    tsr_coords lo = {.count = form->dims}, hi = lo;
    operand_piece(k, operand, &point, piece);
    for (int d = 0; d < form->dims; d++)
        lo.at[d] = piece[d].lo, hi.at[d] = piece[d].hi;
    return (tsr_box){form_fold(form, &lo), form_fold(form, &hi)};
}

static tsr_partition *list_pieces(struct recorder *r, const struct kernel *k,
                                  const struct operand *operand, struct buffer *buffer) {
    int64_t count = mesh_count(k->split.mesh, operand->axes);
    tsr_box *boxes = NEW_ARRAY(tsr_box, (size_t)count);
    struct digest key = digest_string(DIGEST_EMPTY, "boxes");
    for (int64_t p = 0; p < count; p++) {
        boxes[p] = region_box(k, operand, p);
        key = digest_bytes(key, boxes[p].lo.at, sizeof boxes[p].lo.at);
        key = digest_bytes(key, boxes[p].hi.at, sizeof boxes[p].hi.at);
    }
    tsr_partition *pieces = table_find(&buffer->partitions, key);
    tsr_partition_desc desc = {HEADER(desc, r->site), .boxes = TSR_ARRAY(boxes, (size_t)count)};
    if (!pieces && (pieces = (tsr_partition_create)(buffer->region, &desc)))
        table_insert(&buffer->partitions, key, pieces);
    free(boxes);
    return pieces;
}

static struct buffer *buffer_of(struct recorder *r, const struct kernel *k,
                                const struct operand *operand) {
    if (operand->value) return r->recording->buffers[operand->value->slot->number];
    int64_t extent = operand->loop < 0 ? 1 : k->loops.extents[operand->loop];
    struct digest key = digest_add(DIGEST_EMPTY, (uint64_t)extent);
    struct buffer *buffer = table_find(&r->recording->empty_buffers, key);
    if (!buffer &&
        (buffer = buffer_create(r->rt, TSR_U8, TSR_SHAPE(extent, 0), NULL, "range", r->site)))
        table_insert(&r->recording->empty_buffers, key, buffer);
    return buffer;
}

static tsr_target target_of(struct recorder *r, const struct kernel *k,
                            const struct operand *operand) {
    struct buffer *buffer = buffer_of(r, k, operand);
    if (!buffer || (!k->split.mesh && operand->is_shard))
        return TSR_TARGET(buffer ? buffer->region : NULL);
    if (!k->split.mesh) {
        tsr_box box = region_box(k, operand, 0);
        return TSR_TARGET((tsr_subregion)(buffer->region, box.lo, box.hi, r->site));
    }
    if (!operand->is_shard) return TSR_TARGET(list_pieces(r, k, operand, buffer));
    struct sharding sharding = split_to_sharding(&operand->shard);
    struct spec_text spec = sharding_region_text(&sharding, &buffer->form, ~0U);
    return TSR_TARGET(
        (tsr_shard)(buffer->region, k->split.mesh, *spec.text ? spec.text : "*", r->site));
}

/* ---- Launches ---- */

/* It returns NULL if the operand needs no projection. */
static const tsr_projection *project(const struct kernel *k, const struct operand *operand,
                                     unsigned axes, struct numbering *numbering) {
    if (!k->split.mesh || operand->is_shard) return NULL;
    EACH_BIT(a, operand->axes)
        numbering->strides[__builtin_popcount(axes & ((1U << a) - 1))] =
            mesh_count(k->split.mesh, operand->axes >> (a + 1) << (a + 1));
    numbering->projection = (tsr_projection){
        sizeof(tsr_projection), .function = number_piece,
        .args = {numbering->strides, sizeof numbering->strides, TSR_PADDING_NONE_}};
    return &numbering->projection;
}

static void add_launch(struct recorder *r, const struct kernel *k, tsr_task *task, tsr_value args) {
    tsr_mesh *mesh = k->split.mesh;
    bool is_replicated = k->kind != KERNEL_COLLECTIVE && kernel_has_replicas(r->s->compiler, k);
    unsigned axes = is_replicated || k->kind == KERNEL_COLLECTIVE ? mesh_all_axes(mesh)
                                                                  : split_axes(&k->split, ~0U);
    tsr_coords grid = {0};
    char names[TSR_MAX_AXES * (TSR_MAX_NAME + 1) + 1] = "", *end = names;
    EACH_BIT(a, axes) {
        end = stpcpy(stpcpy(end, grid.count ? "," : ""), tsr_mesh_axis(mesh, a).name);
        grid.at[grid.count++] = tsr_mesh_axis(mesh, a).size;
    }
    struct numbering *numberings = NEW_ARRAY(struct numbering, (size_t)k->operand_count);
    tsr_access *accesses = NEW_ARRAY(tsr_access, (size_t)k->operand_count);
    bool has_shard = false;
    for (int o = 0; o < k->operand_count; o++) {
        const struct operand *operand = &k->operands[o];
        accesses[o] = (tsr_access){
            target_of(r, k, operand), operand->privilege,
            operand->privilege == TSR_PRIVILEGE_REDUCE ? value_operator(operand->value) : 0,
            project(k, operand, axes, &numberings[o]), false};
        has_shard |= operand->is_shard;
    }
    tsr_launch_desc desc = {HEADER(desc, r->site), task, args,
                            TSR_ARRAY(accesses, (size_t)k->operand_count),
                            .replicated = is_replicated};
    if (mesh && has_shard) desc.axes = names;
    if (mesh && !has_shard) desc.grid = grid.count ? grid : TSR_SHAPE(1);
    (mesh ? tsr_step_add_index_launch : tsr_step_add_launch)(r->step, &desc);
    free(accesses);
    free(numberings);
}

static void add_generated(struct recorder *r, const struct kernel *k, struct work *work) {
    tsr_tile_number numbers[TSR_TILE_MAX_WORDS];
    tsr_value args = {numbers, work->scalars.count * sizeof *numbers, TSR_PADDING_NONE_};
    for (size_t a = 0; a < work->scalars.count && a < COUNT_OF(numbers); a++)
        numbers[a] = work->scalars.at[a].number;
    if (work->takes_parameters)
        args = tsr_step_args(r->step, work->first_argument * sizeof *numbers, args.size);
    tsr_tile_task_desc desc = {HEADER(desc, r->site), TSR_ARRAY(&work->code, 1), .per_rank = true};
    add_launch(r, k, (tsr_tile_task)(r->rt, &desc), args);
}

static tsr_status do_nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static void add_kernel(struct recorder *r, const struct kernel *k, struct work *work) {
    static const uint64_t zeros[2];
    EACH_TERM(term, k) {
        if (!term->fills || k->chunk) continue;
        /* A sum starts from +0, but a gather keeps the sign of a zero. */
        tsr_op op = value_operator(term->value);
        tsr_dtype dtype = term->value->dtype;
        const void *start =
            op == TSR_SUM && k->root->op != EXPR_GATHER ? zeros : dtype_table[dtype].identities[op];
        tsr_write_desc fill = {HEADER(fill, r->site),
                               .value = {start, dtype_table[dtype].size, TSR_PADDING_NONE_}};
        (tsr_step_add_fill)(r->step, r->recording->buffers[term->value->slot->number]->region,
                            &fill);
    }
    if (k->kind == KERNEL_GENERATED) {
        add_generated(r, k, work);
    } else if (k->kind == KERNEL_GEMM) {
        add_launch(r, k, gemm_task_for(r->rt, k->root->dtype, r->site),
                   TSR_GEMM(1, k->reduces, .transpose_a = k->transposed[0],
                            .transpose_b = k->transposed[1], .any_offsets = true,
                            .sums_batch = k->sums_batch));
    } else if (k->kind == KERNEL_TASK) {
        tsr_value args = {0};
        tsr_task *task = k->root->expr->call->kind->task(r->rt, k->root->expr, &args);
        add_launch(r, k, task, args);
        free((void *)args.data);
    } else if (tsr_rank_count(r->rt) > 1) {
        tsr_task_desc desc = {HEADER(desc, r->site), "collective", do_nothing, do_nothing};
        add_launch(r, k, (tsr_task_create)(r->rt, &desc), (tsr_value){0});
    }
}

static void start_section(struct recorder *r) {
    struct recording *recording = r->recording;
    tsr_region **regions = NEW_ARRAY(tsr_region *, recording->changing.count);
    for (size_t c = 0; c < recording->changing.count; c++)
        regions[c] = recording->buffers[recording->changing.at[c]->number]->region;
    tsr_step_desc desc = {HEADER(desc, r->site), r->s->name,
                          TSR_ARRAY(regions, recording->changing.count),
                          recording->arguments.count * sizeof(tsr_tile_number)};
    r->step = (tsr_step_create)(r->rt, &desc);
    VEC_PUSH(&recording->sections, (struct section){r->step, NULL});
    free(regions);
}

/* ---- Recordings ---- */

struct buffer *slot_create_buffer(const struct schedule *s, const struct slot *slot,
                                  tsr_site site) {
    return buffer_create_folded(s->compiler->rt, slot->first->dtype, slot->first->shape,
                                &slot->sharding, slot->form.folded, NULL, site);
}

static tsr_status create_buffers(struct recording *recording, const struct schedule *s,
                                 tsr_site site) {
    recording->buffers = NEW_ARRAY(struct buffer *, s->slots.count);
    VEC_EACH(each, &s->slots) {
        const struct slot *slot = *each;
        const struct value *v = slot->first;
        struct buffer *buffer = recording->buffers[slot->number] =
            slot_create_buffer(s, slot, site);
        if (!buffer) break;
        if (slot_changes(slot)) VEC_PUSH(&recording->changing, slot);
        if (slot->kind != SLOT_HOST) continue;
        if (slot_changes(slot) || v->op == EXPR_PARAMETER)
            VEC_PUSH(&recording->written, slot);
        else
            buffer_write(buffer, &(tsr_strided){(void *)v->expr->data, v->dtype, .shape = v->shape},
                         site);
    }
    return tsr_error(s->compiler->rt);
}

tsr_status recording_make(struct recording *recording, const struct schedule *s, tsr_site site) {
    struct recorder r = {recording, s, s->compiler->rt, site, NULL};
    if (create_buffers(recording, s, site)) return tsr_error(r.rt);
    struct work *works = NEW_ARRAY(struct work, s->kernels.count);
    generate_all(recording, s, works);
    for (size_t n = 0; n < s->kernels.count; n++) {
        const struct kernel *k = s->kernels.at[n];
        r.site = k->root->site.file ? k->root->site : site;
        if (k->kind == KERNEL_RUN) {
            if (!r.step) VEC_PUSH(&recording->sections, (struct section){0});
            recording->sections.at[recording->sections.count - 1].call = k;
            r.step = NULL;
        } else if (!tsr_error(r.rt)) {
            if (!r.step) start_section(&r);
            add_kernel(&r, k, &works[n]);
        }
        if (tsr_tile_error_of(works[n].code)) tsr_tile_destroy(works[n].code);
        VEC_FREE(&works[n].scalars);
    }
    free(works);
    return tsr_error(r.rt);
}

static void drop_buffer(void *unused, void *buffer) {
    (void)unused;
    buffer_release(buffer);
}

void recording_free(struct recording *recording, const struct schedule *s) {
    VEC_EACH(section, &recording->sections)
        if (section->step) (tsr_step_destroy)(section->step, (tsr_site){0});
    for (size_t n = 0; recording->buffers && n < s->slots.count; n++)
        buffer_release(recording->buffers[n]);
    table_clear(&recording->empty_buffers, drop_buffer, NULL);
    free(recording->buffers);
    VEC_FREE(&recording->changing);
    VEC_FREE(&recording->written);
    VEC_FREE(&recording->arguments);
    VEC_FREE(&recording->sections);
    *recording = (struct recording){0};
}
