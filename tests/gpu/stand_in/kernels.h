/* The kernels that the stand-in for the driver can run. Each has one parameter, which may follow
 * some addresses. */
#pragma once

#include "base/base.h"

struct CUfunc_st {
    enum { KIND_PAUSE, KIND_MIX, KIND_ACTION, KIND_LIST, KIND_CONVERSION, KIND_HOST } kind;
    size_t argument_size;
    int action;      /* as in device/cuda/ptx.h */
    tsr_dtype dtype; /* DTYPE_NONE for an operator of the program's */
    void (*function)(const void *argument);
    size_t addresses; /* in what a kernel is given, they come before its argument */
};

/* In portable.c: those of device/portable/. */
bool portable_find(const char *name, struct CUfunc_st *kernel);

/* Knows the runtime's own kernels, and those of mix.h and step_work.h. It takes any operator of the
 * program's to be the exclusive or of bytes. */
bool kernel_find(const char *name, struct CUfunc_st *kernel);

/* Returns false if it faults. */
bool kernel_run(const struct CUfunc_st *kernel, unsigned threads, const void *argument);
