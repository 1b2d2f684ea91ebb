/* Compiling and running programs. program.h describes the calls. */
#include "compiler/schedule/schedule.h"

struct program {
    struct schedule schedule;
    expr *roots; /* they keep the function's nodes alive */
    int root_count;
    struct program_parameter *parameters;
    char name[TSR_MAX_NAME + 1];
    uint64_t planned_at; /* the compiler's count of programs */
    int64_t temporary_bytes;
    struct recording recording;
    uint64_t serial; /* from 1, once it has been recorded */

    /* For the run in hand. */
    struct buffer **buffers; /* by slot */
    tsr_region **regions;    /* by the recording's changing slots */
    tsr_tile_number *numbers;
};

/* ---- The memory of temporaries ----
 *
 * A program keeps its temporaries' memory from one run to the next, which makes each run a replay.
 * If that memory is large, it is discarded after the first run, and once the program has been idle
 * for long. Every rank must discard it at the same point, so the compiler holds those buffers
 * itself, whenever their program is freed. */

enum { LARGE_MEMORY = 1 << 20, MOST_KEPT = 8, MOST_IDLE_RUNS = 1024 };

struct kept_memory {
    uint64_t program, last_run;
    bool is_in_use;
    VEC(struct buffer *) buffers;
};

static bool is_temporary(const struct slot *slot) {
    return slot->kind == SLOT_TEMPORARY && !slot_changes(slot);
}

static void drop_kept(struct compiler *compiler, size_t place, const tsr_site *discard_at) {
    struct kept_memory *kept = compiler->kept.at[place];
    VEC_EACH(buffer, &kept->buffers) {
        if (discard_at) (tsr_region_discard)((*buffer)->region, *discard_at);
        buffer_release(*buffer);
    }
    VEC_FREE(&kept->buffers);
    free(kept);
    compiler->kept.at[place] = compiler->kept.at[--compiler->kept.count];
}

static void discard_idle(struct compiler *compiler, tsr_site site) {
    while (compiler->kept.count) {
        const struct kept_memory *oldest = NULL;
        size_t place = 0;
        for (size_t n = 0; n < compiler->kept.count; n++) {
            const struct kept_memory *kept = compiler->kept.at[n];
            if (!kept->is_in_use && (!oldest || kept->last_run < oldest->last_run))
                oldest = kept, place = n;
        }
        if (!oldest || (oldest->last_run && compiler->kept.count <= MOST_KEPT &&
                        compiler->run_count - oldest->last_run < MOST_IDLE_RUNS))
            return;
        drop_kept(compiler, place, &site);
    }
}

static struct kept_memory *keep_memory(const struct program *program) {
    struct compiler *compiler = program->schedule.compiler;
    VEC_EACH(kept, &compiler->kept)
        if ((*kept)->program == program->serial) return *kept;
    struct kept_memory *kept = NEW(struct kept_memory);
    kept->program = program->serial;
    VEC_EACH(slot, &program->schedule.slots)
        if (is_temporary(*slot))
            VEC_PUSH(&kept->buffers, buffer_retain(program->recording.buffers[(*slot)->number]));
    VEC_PUSH(&compiler->kept, kept);
    return kept;
}

/* ---- Compilers ---- */

/* In reproducible mode, no partition may follow the number of ranks. */
enum { REPRODUCIBLE_POINTS = 16 };

struct compiler *compiler_create(tsr_runtime *rt, tsr_site site) {
    struct settings settings = {0};
    struct error ignored; /* tsr_init has reported any */
    settings_read(&settings, &ignored);
    struct compiler *compiler = NEW(struct compiler);
    *compiler = (struct compiler){rt, .is_reproducible = settings.reproducible,
                                  .dump = settings.dump ? memory_string(settings.dump) : NULL};
    (tsr_allow_disposal)(rt, site);
    compiler->has_gpu = compiler->is_on_gpus = tsr_gpu(rt);
    if (!tsr_is_dry_run(rt)) (tsr_all_true)(rt, &compiler->is_on_gpus, 1, site);
    compiler->is_on_cpus = !compiler->has_gpu;
    if (!tsr_is_dry_run(rt)) (tsr_all_true)(rt, &compiler->is_on_cpus, 1, site);
    int64_t points = settings.reproducible ? REPRODUCIBLE_POINTS : tsr_rank_count(rt);
    tsr_mesh_desc desc = {HEADER(desc, site), TSR_AXES({"all_ranks", points})};
    if (points > 1) compiler->mesh = (tsr_mesh_create)(rt, &desc);
    return compiler;
}

static void drop_code(void *unused, void *kernel) {
    (void)unused;
    tsr_tile_destroy(kernel);
}

void compiler_destroy(struct compiler *compiler) {
    if (!compiler) return;
    while (compiler->kept.count)
        drop_kept(compiler, 0, NULL);
    VEC_FREE(&compiler->kept);
    VEC_EACH(shapes, &compiler->shapes)
        free(*shapes);
    VEC_FREE(&compiler->shapes);
    table_clear(&compiler->histories, table_free_value, NULL);
    table_clear(&compiler->compiled, drop_code, NULL);
    free(compiler->dump);
    free(compiler);
}

/* ---- Compiling ---- */

static tsr_status plan(struct program *program, struct error *error) {
    struct schedule *s = &program->schedule;
    s->name = program->name;
    program->planned_at = s->compiler->program_count;
    values_read(s, program->roots, program->root_count, program->parameters);
    layouts_propagate(s);
    values_rewrite(s);
    fuse_values(s);
    order_kernels(s);
    if (slots_assign(s, error)) return error->status;
    VEC_EACH(k, &s->kernels)
        pieces_find(s, *k);
    program->temporary_bytes = 0;
    VEC_EACH(slot, &s->slots)
        if (is_temporary(*slot)) program->temporary_bytes += value_bytes((*slot)->first);
    if (compiler_dumps(s->compiler, "schedule")) compiler_dump(schedule_print(s));
    return TSR_OK;
}

static void clear_schedule(struct schedule *s) {
    free(s->shapes);
    table_clear(&s->identity_maps, NULL, NULL);
    VEC_FREE(&s->values);
    VEC_FREE(&s->results);
    VEC_FREE(&s->kernels);
    VEC_FREE(&s->slots);
    arena_destroy(&s->arena);
    *s = (struct schedule){.compiler = s->compiler};
}

struct sharding compiler_find_sharding(struct compiler *compiler, expr x) {
    struct schedule s = {.compiler = compiler};
    values_read(&s, &x, 1, NULL);
    layouts_propagate(&s);
    struct sharding sharding = split_to_sharding(&s.results.at[0]->split);
    clear_schedule(&s);
    return sharding;
}

struct program *program_compile(struct compiler *compiler, const struct function *function,
                                const struct program_parameter *parameters, const char *name,
                                struct error *error) {
    struct program *program = NEW(struct program);
    program->schedule.compiler = compiler;
    snprintf(program->name, sizeof program->name, "%s", name ?: "program");
    if (parameters && function->parameter_count)
        program->parameters =
            memory_clone(parameters, (size_t)function->parameter_count * sizeof *parameters);
    program->root_count = function->result_count;
    program->roots = NEW_ARRAY(expr, (size_t)function->result_count);
    for (int r = 0; r < function->result_count; r++)
        program->roots[r] = expr_retain(function->results[r]);
    if (compiler_dumps(compiler, "graph")) compiler_dump(function_print(function, program->name));

    if (compiler->is_on_gpus) scatters_rewrite(program->roots, function->result_count);
    if (!plan(program, error)) return program;
    program_free(program);
    return NULL;
}

void program_free(struct program *program) {
    if (!program) return;
    recording_free(&program->recording, &program->schedule);
    clear_schedule(&program->schedule);
    for (int r = 0; r < program->root_count; r++)
        expr_release(program->roots[r]);
    free(program->roots);
    free(program->parameters);
    free(program);
}

char *program_explain(const struct program *program) {
    return schedule_explain(&program->schedule);
}

char *program_print(const struct program *program) {
    return schedule_print(&program->schedule);
}

/* ---- Running ---- */

/* The nominal shapes depend on the programs that have run. One rank may have planned this one
 * earlier than the others did, to explain it. */
static tsr_status record(struct program *program, tsr_site site) {
    struct schedule *s = &program->schedule;
    struct recording *recording = &program->recording;
    if (s->shapes && program->planned_at != s->compiler->program_count) {
        struct error error;
        clear_schedule(s);
        if (plan(program, &error)) return error.status;
    }
    shapes_remember(s->compiler, s->shapes);
    s->shapes = NULL;
    tsr_status status = recording_make(recording, s, site);
    if (status) {
        recording_free(recording, s);
        return status;
    }
    program->serial = s->compiler->program_count;
    program->buffers = SCHEDULE_NEW(s, struct buffer *, s->slots.count);
    program->regions = SCHEDULE_NEW(s, tsr_region *, recording->changing.count);
    program->numbers = SCHEDULE_NEW(s, tsr_tile_number, recording->arguments.count);
    VEC_EACH(slot, &s->slots)
        if (!slot_changes(*slot))
            program->buffers[(*slot)->number] = recording->buffers[(*slot)->number];
    return TSR_OK;
}

/* Takes over a reference. A buffer that is folded in another way than the slot is copied. */
static struct buffer *in_form_of(const struct program *program, const struct slot *slot,
                                 struct buffer *given, tsr_site site) {
    if (!given || given->form.folded == slot->form.folded) return given;
    struct buffer *copy = slot_create_buffer(&program->schedule, slot, site);
    if (copy) buffer_copy(copy, given, site);
    buffer_release(given);
    return copy;
}

static void bind_arguments(struct program *program, const struct program_argument *arguments,
                           tsr_site site) {
    const struct recording *recording = &program->recording;
    VEC_EACH(each, &recording->changing) {
        const struct slot *slot = *each;
        struct buffer **buffer = &program->buffers[slot->number];
        if (slot->kind == SLOT_PARAMETER)
            *buffer = in_form_of(program, slot,
                                 buffer_retain(arguments[slot->first->expr->number].buffer), site);
        else if (slot->kind != SLOT_RETURNED)
            *buffer = slot_create_buffer(&program->schedule, slot, site);
    }
    VEC_EACH(each, &recording->written) {
        const struct value *v = (*each)->first;
        const void *data = v->op == EXPR_VALUE ? v->expr->data : arguments[v->expr->number].data;
        struct buffer *buffer = program->buffers[(*each)->number];
        if (buffer)
            buffer_write(buffer, &(tsr_strided){(void *)data, v->dtype, .shape = v->shape}, site);
    }
    for (size_t a = 0; a < recording->arguments.count; a++) {
        const struct scalar *scalar = &recording->arguments.at[a];
        const struct value *v = scalar->parameter;
        program->numbers[a] =
            v ? scalar_read(v->dtype, arguments[v->expr->number].data) : scalar->number;
    }
}

/* A buffer that a later call is to return is not used yet, so its stand-in serves. */
static tsr_status run_step(struct program *program, tsr_step *step, tsr_site site) {
    const struct recording *recording = &program->recording;
    for (size_t c = 0; c < recording->changing.count; c++) {
        int number = recording->changing.at[c]->number;
        program->regions[c] = (program->buffers[number] ?: recording->buffers[number])->region;
    }
    tsr_step_run_desc desc = {HEADER(desc, site),
                              TSR_ARRAY(program->regions, recording->changing.count),
                              {program->numbers,
                               recording->arguments.count * sizeof *program->numbers,
                               TSR_PADDING_NONE_}};
    return (tsr_step_run)(step, &desc);
}

/* The call gets references of its own, so that it does not take an input for its to overwrite. */
static tsr_status run_call(struct program *program, const struct value *v, tsr_site site) {
    const struct call *call = v->expr->call;
    struct buffer **inputs =
        NEW_ARRAY(struct buffer *, (size_t)(v->input_count + call->result_count));
    struct buffer **results = inputs + v->input_count;
    for (int i = 0; i < v->input_count; i++)
        inputs[i] = buffer_retain(program->buffers[v->inputs[i]->slot->number]);
    tsr_status status = call->kind->run(program->schedule.compiler->rt, v->expr, inputs, results);
    for (int i = 0; i < v->input_count; i++)
        buffer_release(inputs[i]);
    for (int r = 0; !status && r < call->result_count; r++) {
        const struct slot *slot = v->results[r]->slot;
        program->buffers[slot->number] = in_form_of(program, slot, results[r], site);
    }
    free(inputs);
    return status;
}

static tsr_status run_sections(struct program *program, tsr_site site) {
    tsr_runtime *rt = program->schedule.compiler->rt;
    tsr_status status = tsr_error(rt);
    VEC_EACH(section, &program->recording.sections) {
        if (!status && section->step) status = run_step(program, section->step, site);
        if (!status && section->call)
            status = run_call(program, section->call->root, site) ?: tsr_error(rt);
    }
    VEC_EACH(result, &program->schedule.results) {
        struct buffer *buffer = program->buffers[(*result)->slot->number];
        if (!status && !value_is_leaf(*result)) status = buffer_arrange(buffer, site);
        if (!status) status = buffer_deliver(buffer, site);
    }
    return status;
}

tsr_status program_run(struct program *program, const struct program_argument *arguments,
                       struct buffer **results, tsr_site site) {
    const struct schedule *s = &program->schedule;
    struct compiler *compiler = s->compiler;
    bool is_first = !program->serial;
    memset(results, 0, s->results.count * sizeof *results);
    tsr_status status = is_first ? record(program, site) : tsr_error(compiler->rt);
    if (status) return status;

    struct kept_memory *kept =
        program->temporary_bytes >= LARGE_MEMORY ? keep_memory(program) : NULL;
    if (kept) kept->is_in_use = true;
    bind_arguments(program, arguments, site);
    status = run_sections(program, site);
    for (size_t r = 0; !status && r < s->results.count; r++)
        results[r] = buffer_retain(program->buffers[s->results.at[r]->slot->number]);
    VEC_EACH(slot, &program->recording.changing) {
        buffer_release(program->buffers[(*slot)->number]);
        program->buffers[(*slot)->number] = NULL;
    }
    compiler->run_count++;
    if (kept) kept->is_in_use = false, kept->last_run = is_first ? 0 : compiler->run_count;
    if (!status) discard_idle(compiler, site);
    return status;
}
