/* Private copies of a call's operands, on which its function can run with no effect on the regions.
 * The autotuner times candidates on them, and TSR_CHECK searches them for mistakes.
 *
 * A task must not be able to tell a copy from its operand. So a copy has the same layout and
 * alignment, and operands that share memory form a group, whose copies share one buffer. For
 * example, a task that writes rows 1 to 8 of a field and reads rows 0 to 9 gets one buffer of ten
 * rows. The caller owns the buffers, and runs the function with call_on_copies. */
#pragma once

#include "runtime/call/call.h"

static inline bool operand_is_written(const struct operand *operand) {
    return operand->privilege != TSR_PRIVILEGE_READ;
}

static inline bool view_is_strided(const tsr_view *view) {
    return view->order == TSR_ROW_MAJOR || view->order == TSR_COLUMN_MAJOR;
}

/* Whether the two operands have elements in common, in the same memory. */
bool operands_alias(const tsr_call *call, int a, int b);

struct copy_group {
    int_list members; /* the caller frees them */
    bool is_written;  /* some member is */
};

/* The group of an operand that has elements. */
struct copy_group copy_group_of(const tsr_call *call, int index);

/* Lays a group out in a buffer that is aligned to LAYOUT_MOST_ALIGNMENT, with at least `margin`
 * bytes to spare at each end. `views` are the operands' own. Sets the offset of each member's data,
 * in the members' order, and returns the buffer's size. */
size_t copy_group_lay_out(struct copy_group group, const tsr_view *views, size_t margin,
                          size_t *offsets);

/* Such a buffer, in the memory of the call's processor. All zeros is none. */
struct copy_buffer {
    char *data;
    void *allocation;
    size_t size; /* of that */
};

bool copy_buffer_allocate(struct copy_buffer *buffer, const tsr_call *call, size_t size);
void copy_buffer_free(struct copy_buffer *buffer, const tsr_call *call);

/* Copies an operand's elements to or from its copy, on the call's queue. An error fails the call.
 */
tsr_status copy_elements(tsr_call *call, const tsr_view *to, const tsr_view *from);
