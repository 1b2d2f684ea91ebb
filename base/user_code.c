/* The runtime's threads have stacks of the promised size. A program's thread may have any amount
 * left, so it gets a second stack, and switches to that stack for each call.
 *
 * The frame that switches stacks also catches exceptions. Like a C++ function with a handler, it
 * names a personality routine in its unwinding table, so the library needs no C++ runtime. */
#include "base/user_code.h"

#include "base/exception.h"
#include "base/memory.h"
#include "base/openmp.h"
#include "base/thread.h"

#include <errno.h>
#include <stdatomic.h>
#include <sys/mman.h>

static _Thread_local struct {
    int *errno_at; /* NULL until the thread has been prepared */
    char *top;     /* of the second stack; NULL if there is none, or it is in use */
    struct _Unwind_Exception *caught;
} own __attribute__((tls_model("initial-exec")));

/* ---- The frame ---- */

/* Calls `body` on the stack that ends at `top`, or with NULL on the present one. */
void user_code_call(void *argument, void (*body)(void *), char *top);

_Unwind_Reason_Code user_code_personality(int version, _Unwind_Action actions, uint64_t kind,
                                          struct _Unwind_Exception *exception,
                                          struct _Unwind_Context *context);

/* This routine sets no landing pad, so the frame resumes as if its call had returned. */
__attribute__((used)) _Unwind_Reason_Code user_code_personality(int version, _Unwind_Action actions,
                                                                uint64_t kind,
                                                                struct _Unwind_Exception *exception,
                                                                struct _Unwind_Context *context) {
    (void)version, (void)kind, (void)context;
    if (actions & _UA_FORCE_UNWIND) return _URC_CONTINUE_UNWIND; /* the thread is exiting */
    if (actions & _UA_SEARCH_PHASE) return _URC_HANDLER_FOUND;
    own.caught = exception;
    return _URC_INSTALL_CONTEXT;
}

/* The unwinder resumes by an indirect jump, so the call is followed by a branch target. */
__asm__(".pushsection .text\n"
        ".p2align 4\n"
        ".globl user_code_call\n"
        ".hidden user_code_call, user_code_personality\n"
        ".type user_code_call, %function\n"
        "user_code_call:\n"
        ".cfi_startproc\n"
        ".cfi_personality 0x1b, user_code_personality\n" /* 4 bytes, relative to themselves */
#if defined(__x86_64__)
        "push %rbp\n"
        ".cfi_def_cfa_offset 16\n"
        ".cfi_offset %rbp, -16\n"
        "mov %rsp, %rbp\n"
        ".cfi_def_cfa_register %rbp\n"
        "test %rdx, %rdx\n"
        "cmovnz %rdx, %rsp\n"
        "call *%rsi\n"
        "endbr64\n"
        "leave\n"
        ".cfi_def_cfa %rsp, 8\n"
#else
        "stp x29, x30, [sp, -16]!\n"
        ".cfi_def_cfa_offset 16\n"
        ".cfi_offset x29, -16\n"
        ".cfi_offset x30, -8\n"
        "mov x29, sp\n"
        ".cfi_def_cfa_register x29\n"
        "cbz x2, 1f\n"
        "mov sp, x2\n"
        "1: blr x1\n"
        "hint 36\n" /* bti j */
        "mov sp, x29\n"
        "ldp x29, x30, [sp], 16\n"
        ".cfi_def_cfa sp, 0\n"
        ".cfi_restore x29\n"
        ".cfi_restore x30\n"
#endif
        "ret\n"
        ".cfi_endproc\n"
        ".size user_code_call, . - user_code_call\n"
        ".popsection");

/* ---- The second stack ---- */

/* The mapping holds a guard, then the stack, and then a signal stack. */
static size_t mapping_size(void) {
    return STACK_GUARD_SIZE + thread_stack_size() + SIGNAL_STACK_SIZE;
}

static void free_stack(void *top) {
    thread_withdraw_signal_stack(top);
    munmap((char *)top + SIGNAL_STACK_SIZE - mapping_size(), mapping_size());
    own.errno_at = NULL;
    own.top = NULL;
}

static pthread_key_t stack_key;

static void create_key(void) {
    pthread_key_create(&stack_key, free_stack);
}

void user_code_free_stack(void) {
    if (!own.top) return;
    pthread_setspecific(stack_key, NULL);
    free_stack(own.top);
}

__attribute__((cold)) static struct error *prepare_thread(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!thread_is_ours()) {
        char *start = mmap(NULL, mapping_size(), PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
        if (start == MAP_FAILED) {
            struct error *error = NEW(struct error);
            error_format(error, TSR_ERROR_MEMORY, "it cannot get a stack of %zu bytes: %s",
                         thread_stack_size(), strerror(errno));
            return error;
        }
        mprotect(start, STACK_GUARD_SIZE, PROT_NONE);
        own.top = start + STACK_GUARD_SIZE + thread_stack_size();
        thread_offer_signal_stack(own.top);
        pthread_once(&once, create_key);
        pthread_setspecific(stack_key, own.top);
    }
    own.errno_at = &errno;
    return NULL;
}

/* ---- AddressSanitizer, which a program may use, has to be told of each switch ---- */

__attribute__((weak, visibility("default"))) void
__sanitizer_start_switch_fiber(void **saved, const void *bottom, size_t size);
__attribute__((weak, visibility("default"))) void
__sanitizer_finish_switch_fiber(void *saved, const void **old_bottom, size_t *old_size);

__attribute__((cold, noinline, no_sanitize_address)) static void
call_sanitized(void *argument, void (*body)(void *), char *top) {
    void *saved;
    const void *bottom;
    size_t size;
    __sanitizer_start_switch_fiber(&saved, top - thread_stack_size(), thread_stack_size());
    __sanitizer_finish_switch_fiber(saved, &bottom, &size);
    user_code_call(argument, body, top);
    __sanitizer_start_switch_fiber(&saved, bottom, size);
    __sanitizer_finish_switch_fiber(saved, NULL, NULL);
}

/* ---- A call ---- */

__attribute__((cold)) static struct error *take_exception(void) {
    struct error *error = NEW(struct error);
    exception_handle(own.caught, error);
    own.caught = NULL;
    return error;
}

static atomic_bool locale_was_left_changed;

struct error *user_code_run(struct user_code *code, void (*body)(void *), void *argument) {
    struct error *error = own.errno_at ? NULL : prepare_thread();
    if (error) return error;
    struct fp_env fp;
    fp_env_get(&fp);
    fp_env_set(code->fp);
    locale_t locale = uselocale(NULL);
    if (locale != LC_GLOBAL_LOCALE) uselocale(LC_GLOBAL_LOCALE);
    code->resets_locale = atomic_load_explicit(&locale_was_left_changed, memory_order_relaxed);
    code->errno_at = own.errno_at;
    int number = *code->errno_at;
    *code->errno_at = 0;

    char *top = own.top;
    own.top = NULL;
    struct openmp_threads threads;
    bool has_openmp = top && openmp_library_count;
    if (has_openmp) openmp_use_defaults(&threads);
    if (__sanitizer_start_switch_fiber && top)
        call_sanitized(argument, body, top);
    else
        user_code_call(argument, body, top);
    own.top = top;
    if (has_openmp) openmp_restore(&threads);
    if (own.caught) error = take_exception();

    locale_t left = uselocale(NULL);
    if (left != LC_GLOBAL_LOCALE) atomic_store(&locale_was_left_changed, true);
    if (left != locale) uselocale(locale);
    *code->errno_at = number;
    fp_env_set(&fp);
    return error;
}
