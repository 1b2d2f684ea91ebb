/* tessera._core, the C part of the Python package. It uses only the limited API of Python 3.11 and
 * Tessera's public headers. python/tessera/_core.pyi lists what it offers.
 *
 * A process has one runtime, which starts at its first use. Every call into it has this form:
 *
 *     struct entry entry;
 *     if (!enter(&entry)) return NULL;         // finds the user's line, and releases the GIL
 *     (tsr_wait)(entry.rt, entry.site);        // no Python here
 *     if (!leave(&entry)) return NULL;         // takes the GIL, and raises a refusal
 *
 * Python tasks need the GIL, so no call may hold it while it waits. A lock of our own keeps other
 * Python threads out of the runtime meanwhile.
 *
 * Each object remembers the runtime that made it. After a fork or the program's end that is no
 * longer the process's runtime, and the object then raises when it is used, and frees nothing. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdlib.h>
#include <string.h>
#include <tsr_mapper.h>
#include <tsr_tensor.h>

#define HEADER(type, site) .header = {sizeof(type), site}
#define METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* ---- runtime.c ---- */

struct entry {
    tsr_runtime *rt;
    tsr_site site;
    PyThreadState *thread;
};

bool enter(struct entry *entry);
bool leave(struct entry *entry);

bool runtime_has_started(void);

/* The innermost line that is not the package's own. Its file lasts as long as the process. */
tsr_site user_site(void);

/* Whether `rt` is the process's runtime. The second raises if it is not. */
bool is_current(const tsr_runtime *rt);
bool require_current(const tsr_runtime *rt);

/* In a callback on the program's thread: keeps the raised exception for `leave` to raise. */
void defer_exception(void);

/* These bracket the Python code of a task. */
PyGILState_STATE task_begin(void);
void task_end(PyGILState_STATE state);

/* ---- module.c ---- */

/* These return 1, or raise and return 0, so that "O&" can use them. None gives zeros. */
int to_coords(PyObject *sequence, void *result); /* a tsr_coords */
int to_mesh(PyObject *object, void *mesh);       /* a tsr_mesh *, from a _core.Mesh */

PyObject *tuple_of(const int64_t *numbers, int count);
PyTypeObject *add_type(PyObject *module, PyType_Spec *spec);
void free_object(PyObject *object); /* the end of every tp_dealloc */
void release_object(void *object);  /* Py_DECREF, with or without the GIL */

/* ---- tensor.c ---- */

typedef struct {
    PyObject_HEAD tsr_runtime *rt;
    tsr_array *array;
    tsr_array_info info; /* a copy, for launches */
} Tensor;

typedef struct {
    PyObject_HEAD Tensor *tensor;
    char *axes;
    tsr_coords halo, shape;
    bool periodic;
} Parts;

extern PyTypeObject *tensor_type, *parts_type;

int to_array(PyObject *object, void *array); /* a tsr_array *, for "O&" */

/* ---- memory.c ---- */

int to_memory(PyObject *object, void *memory); /* a const tsr_strided *, from a _core.Memory */

/* ---- launch.c ---- */

/* A _core.Task that disposes of the handle when it is collected. */
PyObject *task_wrap(tsr_runtime *rt, tsr_task *task);

/* One that never does, since others may have the same handle. */
PyObject *task_borrow(tsr_runtime *rt, tsr_task *task);

/* ---- tile.c ---- */

/* Whether the outer values that a kernel read are unchanged. It never raises. */
bool guards_hold(PyObject *guards);

/* ---- mapper.c ---- */

const tsr_mapper *mapper_in_use(void); /* or NULL */

/* ---- Each file adds its types and functions to the module. ---- */

int runtime_add(PyObject *module);
int tensor_add(PyObject *module);
int memory_add(PyObject *module);
int launch_add(PyObject *module);
int mapper_add(PyObject *module);
int files_add(PyObject *module);
int tile_add(PyObject *module);
