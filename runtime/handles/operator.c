/* The program's own reduction operators. */
#include "runtime/runtime.h"

static tsr_status check_desc(tsr_runtime *rt, const tsr_op_desc *desc) {
    tsr_site site = desc->header.site;
    if (!desc->fold) return REFUSE(rt, site, "operator \"%s\" needs a .fold function", desc->name);
    if (desc->identity.data && desc->identity.size && desc->identity.size <= TSR_MAX_ELEMENT)
        return TSR_OK;
    return REFUSE(rt, site, "operator \"%s\" needs an .identity, of 1 to %d bytes", desc->name,
                  TSR_MAX_ELEMENT);
}

static struct user_op *user_op_new(const tsr_op_desc *desc, struct digest key) {
    size_t size = desc->identity.size;
    struct user_op *op = memory_zeroed(1, sizeof *op + size);
    const void *identity = memcpy(op + 1, desc->identity.data, size);
    *op = (struct user_op){key, memory_string(desc->name), desc->fold,
                           element_from_bytes(identity, size), (int)size};
    return op;
}

/* Operators are told apart by name, function and size. An operator has but one identity, and the
 * padding in that may differ from rank to rank. */
tsr_op(tsr_op_create)(tsr_runtime *rt, const tsr_op_desc *given) {
    tsr_op_desc desc;
    if (CALL_BEGIN(rt, given, &desc) || name_check(rt, desc.header.site, desc.name, "operator"))
        return 0;
    if (!desc.name) desc.name = "unnamed";
    if (check_desc(rt, &desc)) return 0;

    struct digest key = digest_add(digest_string(DIGEST_EMPTY, desc.name), (uintptr_t)desc.fold);
    key = digest_add(key, desc.identity.size);
    for (int op = FIRST_USER_OP; op <= TSR_LAST_OP_; op++) {
        struct user_op **slot = &rt->memory.user_ops[op];
        if (!*slot) {
            call_log_call(rt, "tsr_op_create", desc.name,
                          digest_string(DIGEST_EMPTY, desc.name).a + desc.identity.size);
            *slot = user_op_new(&desc, key);
        }
        if (digest_equal((*slot)->key, key)) return (tsr_op)op;
    }
    refuse(rt, desc.header.site, TSR_ERROR_ARGUMENT, "cannot make operator \"%s\": the limit is %d",
           desc.name, TSR_LAST_OP_ + 1 - (int)FIRST_USER_OP);
    return 0;
}

const char *operator_name(const tsr_runtime *rt, tsr_op op) {
    if ((unsigned)op > TSR_LAST_OP_) return NULL;
    return rt->memory.user_ops[op] ? rt->memory.user_ops[op]->name : op_name(op);
}

bool operator_serves(const tsr_runtime *rt, tsr_op op, const struct field_info *info) {
    const struct user_op *own = rt->memory.user_ops[op];
    return own ? own->size == info->size : dtype_is_number(info->dtype);
}

void user_ops_free(struct memory *memory) {
    for (int op = FIRST_USER_OP; op <= TSR_LAST_OP_ && memory->user_ops[op]; op++) {
        free(memory->user_ops[op]->name);
        free(memory->user_ops[op]);
    }
}
