/* Reads a C++ exception according to the Itanium C++ ABI, which libstdc++ and libc++abi both
 * follow. Their symbols are weak here, since only a program that links one of them can throw. */
#include "base/exception.h"

#include <stdbool.h>
#include <stdlib.h>

/* The layout of std::type_info. Its fifth virtual function says whether a handler for this type
 * catches the thrown type, and if so points `object` at that base class. */
struct type_info {
    const struct {
        void *others[4];
        bool (*catches)(const struct type_info *self, const struct type_info *thrown, void **object,
                        unsigned pointer_depth);
    } * virtuals;
    const char *name;
};

struct std_exception {
    const struct {
        void *destructors[2];
        const char *(*what)(const struct std_exception *self);
    } * virtuals;
};

#define WEAK __attribute__((weak, visibility("default")))
WEAK extern const struct type_info std_exception_type __asm__("_ZTISt9exception");
WEAK void *__cxa_begin_catch(void *exception);
WEAK void __cxa_end_catch(void);
WEAK char *__cxa_demangle(const char *name, char *buffer, size_t *size, int *status);

/* An exception's class is one of these values. It is 1 greater if std::rethrow_exception threw the
 * exception, which then only points to the original object. */
#define LIBSTDCXX_CLASS UINT64_C(0x474e5543432b2b00) /* "GNUCC++" */
#define LIBCXX_CLASS UINT64_C(0x434c4e47432b2b00)    /* "CLNGC++" */

/* The thrown object follows the unwinder's header. These constants say how many words before the
 * header to find the object's type, or the address of the original object. */
enum { TYPE_AT = 10, LIBSTDCXX_ORIGINAL_AT = 10, LIBCXX_ORIGINAL_AT = 11 };

static void *word_before(const struct _Unwind_Exception *header, int words) {
    return ((void *const *)header)[-words];
}

static void describe(void *object, struct error *error) {
    const struct type_info *type = word_before((struct _Unwind_Exception *)object - 1, TYPE_AT);
    const char *name = type->name + (*type->name == '*'); /* GCC's mark on a local type */
    char *readable = __cxa_demangle ? __cxa_demangle(name, NULL, NULL, NULL) : NULL;
    error_append(error, " of type %s", readable ?: name);
    free(readable);

    const struct type_info *base = &std_exception_type;
    if (!base || !base->virtuals->catches(base, type, &object, 1)) return;
    const struct std_exception *standard = object;
    error_append(error, ": %s", standard->virtuals->what(standard));
}

void exception_handle(struct _Unwind_Exception *exception, struct error *error) {
    uint64_t runtime = exception->exception_class & ~UINT64_C(1);
    int original_at = runtime == LIBCXX_CLASS ? LIBCXX_ORIGINAL_AT : LIBSTDCXX_ORIGINAL_AT;
    error_format(error, TSR_ERROR_TASK, "it threw an exception");
    /* An exception from another language is not destroyed. Rust, for example, would abort. */
    if (runtime != LIBSTDCXX_CLASS && runtime != LIBCXX_CLASS) return;

    describe(exception->exception_class & 1 ? word_before(exception, original_at) : exception + 1,
             error);
    if (!__cxa_begin_catch || !__cxa_end_catch) return;
    __cxa_begin_catch(exception);
    __cxa_end_catch();
}
