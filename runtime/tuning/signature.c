/* What a GPU task's work depends on, by which the scheduler finds it in a CUDA graph. */
#include "runtime/tuning/tuning.h"

static bool foresee(tsr_call *call, void *choice) {
    return choice_foresee(call, choice);
}

bool task_node_sign(const struct node *header, struct signature *signature) {
    const struct task_node *node = (const struct task_node *)header;
    struct choice choice = {.variant = node->variant};
    if (node->variant->has_rivals && !call_consult(node, foresee, &choice)) return false;
    const struct variant *variant = choice.variant;
    if (variant->never_replay) return false;

    uint64_t overwritten = 0;
    struct digest work = digest_add(DIGEST_EMPTY, (uintptr_t)variant);
    for (int u = 0; u < node->use_count; u++) {
        const struct operand *operand = &node->operands[u];
        overwritten |= (uint64_t)operand->overwrites << u;
        uint64_t role = (uint64_t)operand->info->size << 40 | (uint64_t)operand->info->dtype << 32 |
                        (uint64_t)operand->access << 24 | (uint64_t)operand->privilege << 16 |
                        (uint64_t)operand->op << 8 | operand->packed;
        work = instance_sign(digest_add(work, role), operand->instance, &node->boxes[u]);
    }
    work = digest_add(digest_add(work, overwritten), (uint64_t)choice.combination);
    if (node->plan)
        work = grid_digest(digest_add(work, (uint64_t)*node->points), &node->plan->grid);

    /* A kernel of the variant's code can be given new arguments in place. */
    *signature = (struct signature){.work = work, .foreign = variant->code ? NULL : variant};
    if (variant->code)
        signature->arguments = digest_bytes(DIGEST_EMPTY, node->args, node->args_size);
    else
        signature->work = digest_bytes(work, node->args, node->args_size);
    return true;
}
