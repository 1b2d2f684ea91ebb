/* Which variant runs a call, and with which parameters. The launch has bound the views for one
 * variant, and any other that those suit may take its place. */
#include "runtime/tuning/tuning.h"

#include "runtime/check/check.h"

int choice_value(const struct choice *choice, int parameter) {
    const tsr_parameter *parameters = choice->variant->parameters;
    size_t rest = (size_t)choice->combination;
    for (int p = choice->variant->parameter_count - 1; p > parameter; p--)
        rest /= parameters[p].values.count;
    const tsr_list *values = &parameters[parameter].values;
    return ((const int *)values->items)[rest % values->count];
}

int tsr_call_parameter(tsr_call *call, const char *name) {
    const struct choice *choice = current_choice;
    for (int p = 0; name && choice && p < choice->variant->parameter_count; p++)
        if (!strcmp(choice->variant->parameters[p].name, name)) return choice_value(choice, p);
    tsr_call_fail(call, "it asks for parameter \"%.255s\", which its variant does not have",
                  name ? name : "");
    return 0;
}

void *tsr_call_user(const tsr_call *call) {
    return (current_choice ? current_choice->variant : call_node(call)->variant)->user;
}

static bool suits_operand(const struct variant *variant, const tsr_call *call, int index) {
    const struct task_node *node = call_node(call);
    const struct operand *operand = &node->operands[index];
    const struct instance *instance = operand->instance;
    if (operand->op && operand->overwrites && !variant->overwrites) return false;
    if (!instance || box_empty(call_box(call, index))) return true;

    const struct access_layout *wanted = variant_layout(variant, operand->access);
    const struct access_layout *bound = variant_layout(node->variant, operand->access);
    if (!wanted) return instance->plain;
    return wanted->interleaved == (bound && bound->interleaved) &&
           layout_accepts(&wanted->layout, &instance->shape, call_box(call, index),
                          instance->allocation->alignment, instance->plain ? instance->offset : 0);
}

static bool may_take_over(const struct variant *variant, const tsr_call *call) {
    const struct task_node *node = call_node(call);
    if (!variant->info.usable || variant->info.processor != node->variant->info.processor)
        return false;
    for (int index = 0; index < node->operand_count; index++)
        if (!suits_operand(variant, call, index)) return false;
    return true;
}

static bool serves(tsr_call *call, const struct choice *choice) {
    if (!choice->variant->serves) return true;
    current_choice = choice;
    bool answer = call_ask(call, choice->variant->serves);
    current_choice = NULL;
    return answer;
}

bool choice_serves(tsr_call *call, const struct choice *choice) {
    return (choice->variant == call_node(call)->variant || may_take_over(choice->variant, call)) &&
           serves(call, choice);
}

bool choice_next(tsr_call *call, struct choice *choice) {
    const struct variant *bound = call_node(call)->variant;
    const tsr_task *task = bound->task;
    if (!choice->variant) *choice = (struct choice){bound, -1, NULL};
    for (;;) {
        while (++choice->combination < choice->variant->combinations)
            if (serves(call, choice)) return true;
        const struct variant *next =
            choice->variant == bound ? task->variants : choice->variant + 1;
        const struct variant *end = task->variants + task->variant_count;
        while (next < end && (next == bound || !may_take_over(next, call)))
            next++;
        if (next == end) return false;
        *choice = (struct choice){next, -1, NULL};
    }
}

static bool is_tuned_call(const tsr_call *call) {
    return call_node(call)->variant->task->tuning_cache && !call_node(call)->untuned;
}

bool choice_foresee(tsr_call *call, struct choice *choice) {
    *choice = (struct choice){0};
    if (is_tuned_call(call) && !tuning_cache_find(call, choice)) return false;
    return choice->variant || choice_next(call, choice);
}

static tsr_status choose(tsr_call *call, struct choice *choice) {
    const struct variant *bound = call_node(call)->variant;
    *choice = (struct choice){.variant = bound->has_rivals ? NULL : bound};
    if (bound->has_rivals && is_tuned_call(call) && !tuning_cache_find(call, choice)) {
        tsr_status status = tuning_cache_decide(call, choice);
        if (status) return status;
    }
    if (choice->variant || choice_next(call, choice)) return TSR_OK;
    return tsr_call_fail(call,
                         "its variant \"%s\" declines the call, and no other with the same "
                         "processor and layouts serves it",
                         bound->info.name);
}

tsr_status choice_run(tsr_call *call) {
    struct choice choice;
    tsr_status status = choose(call, &choice);
    if (status) return status;
    current_choice = &choice;
    tsr_task_fn body = choice.variant->body;
    status = choice.variant->task->is_checked ? check_run(call, body) : body(call);
    current_choice = NULL;
    return status;
}

/* A variant with nothing to settle is called directly. */
void tuning_prepare_task(tsr_task *task, const tsr_task_desc *desc) {
    const struct settings *settings = &task->handle.rt->settings;
    bool may_tune = !task->effects && !settings->reproducible && settings->tune != TUNE_OFF;
    task->tunes_variants = may_tune && (desc->tune || settings->tune == TUNE_ON);
    task->tuning_key = desc->tuning_key;
    struct variant *end = task->variants + task->variant_count;
    for (struct variant *variant = task->variants; variant < end; variant++) {
        if (!variant->body) variant->body = kernel_run_as_declared;
        if (variant->code && variant->info.usable && !task->handle.rt->dry)
            modules_add_variant(variant);
        bool is_tuned = may_tune && variant->combinations > 1;
        for (const struct variant *other = task->variants; other < end; other++)
            is_tuned |= task->tunes_variants && other != variant && other->info.usable &&
                        other->info.processor == variant->info.processor;
        if (is_tuned && !task->tuning_cache) task->tuning_cache = tuning_cache_create();
        variant->has_rivals = is_tuned || variant->serves;
        bool is_plain = !variant->has_rivals && !variant->code && !variant->parameter_count;
        variant->function = is_plain && !task->is_checked ? variant->body : choice_run;
    }
}

void tuning_drop_task(tsr_task *task) {
    tuning_cache_free(task->tuning_cache);
    for (int v = 0; v < task->variant_count; v++)
        if (task->variants[v].modules) modules_drop_variant(&task->variants[v]);
}

void tuning_close(tsr_runtime *rt) {
    const struct table *tasks = &rt->objects->tasks_by_key;
    for (size_t i = 0; i < tasks->capacity; i++)
        if (tasks->slots[i].value) tuning_drop_task(tasks->slots[i].value);
    modules_close(rt);
}

/* ---- Signatures ----
 *
 * What a GPU task's work depends on, by which the scheduler finds it in a CUDA graph. */

static bool foresee(tsr_call *call, void *choice) {
    return choice_foresee(call, choice);
}

bool task_node_sign(const struct node *header, struct signature *signature) {
    const struct task_node *node = (const struct task_node *)header;
    struct choice choice = {.variant = node->variant};
    if (node->variant->has_rivals && !call_consult(node, foresee, &choice)) return false;
    const struct variant *variant = choice.variant;
    if (variant->never_replay) return false;

    struct digest work = digest_add(DIGEST_EMPTY, (uint64_t)variant->id << 1 | node->untuned);
    for (int o = 0; o < node->operand_count; o++) {
        const struct operand *operand = &node->operands[o];
        uint64_t role = (uint64_t)operand->info->size << 48 | (uint64_t)operand->info->dtype << 40 |
                        (uint64_t)operand->access << 24 | (uint64_t)operand->privilege << 16 |
                        (uint64_t)operand->op << 8 | (uint64_t)operand->overwrites << 1 |
                        operand->packed;
        work = instance_sign(digest_add(work, role), operand->instance, &node->boxes[o]);
    }
    work = digest_add(work, (uint64_t)choice.combination);
    if (node->domain)
        work = grid_digest(digest_add(work, (uint64_t)*node->points), &node->domain->grid);

    /* A kernel of the variant's code can be given new arguments in place. */
    *signature = (struct signature){.work = work, .foreign = variant->code ? 0 : variant->id};
    if (variant->code)
        signature->arguments = digest_bytes(DIGEST_EMPTY, node->args, node->args_size);
    else
        signature->work = digest_bytes(work, node->args, node->args_size);
    return true;
}
