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

/* The runtime, if it has started and no thread is in it; or else NULL. While the caller holds the
 * GIL, it may then make calls that never block, with no `enter`. */
tsr_runtime *idle_runtime(void);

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

PyObject *mesh_wrap(tsr_runtime *rt, tsr_mesh *mesh);
PyObject *tuple_of(const int64_t *numbers, int count);
PyTypeObject *add_type(PyObject *module, PyType_Spec *spec);
void free_object(PyObject *object); /* the end of every tp_dealloc */
void retain_object(void *object);   /* Py_INCREF, with or without the GIL */
void release_object(void *object);  /* Py_DECREF, with or without the GIL */

/* ---- tensor.c ---- */

typedef struct {
    PyObject_HEAD tsr_runtime *rt;
    tsr_array *array;
    const tsr_array_info *info;
} Tensor;

typedef struct {
    PyObject_HEAD Tensor *tensor;
    char *axes;
    tsr_coords halo, shape;
    bool periodic;
} Parts;

extern PyTypeObject *parts_type;

/* What python/tessera/_tensor.py gives the extension. */
extern struct package {
    PyTypeObject *tensor_class;
    PyObject *dtypes;    /* a list, by code */
    PyObject *dtype_of;  /* as in _dtypes.py */
    PyObject *to_tensor; /* it converts an operand, or returns NotImplemented */
    PyObject *numpy_bool;
    PyTypeObject *numpy_array, *numpy_scalar;
} package;

static inline bool is_tensor(PyObject *object) {
    return Py_IS_TYPE(object, package.tensor_class);
}

/* The type that holds the elements as Python does: bool, i64, u64, f64 or complex128. */
tsr_dtype widest_of_kind(tsr_dtype dtype);

int to_array(PyObject *object, void *array); /* a tsr_array *, for "O&" */

/* These take over the references, even if they fail. Those for several return a tuple,
 * and the first of them fails if `rt` is NULL. */
PyObject *tensor_wrap(tsr_runtime *rt, tsr_array *array);
PyObject *tensors_wrap(tsr_runtime *rt, tsr_array *const *arrays, int count);
PyObject *leave_with_tensor(struct entry *entry, tsr_array *array);
PyObject *leave_with_tensors(struct entry *entry, tsr_array *const *arrays, int count);

/* A copy of a small tensor, NumPy array or NumPy scalar, if that can be made at once. If not, it
 * returns NULL and raises nothing. */
PyObject *copy_at_once(PyObject *object);

/* With `spec`, it also gives a copy of the layout's spec, for the caller to free. */
bool find_layout(PyObject *tensor, bool compute, tsr_array_layout *layout, char **spec);

/* ---- memory.c ---- */

int to_memory(PyObject *object, void *memory); /* a const tsr_strided *, from a _core.Memory */

/* ---- launch.c ---- */

/* A _core.Task that disposes of the handle when it is collected. */
PyObject *task_wrap(tsr_runtime *rt, tsr_task *task);

/* One that never does, since others may have the same handle. */
PyObject *task_borrow(tsr_runtime *rt, tsr_task *task);

/* ---- operators.c ---- */

enum { FEW_OPERANDS = 8 };

/* Tensors and numbers for a call. Arrays and lists become tensors, which it keeps alive. */
struct operands {
    tsr_operand *at, few[FEW_OPERANDS];
    Py_ssize_t count;
    PyObject *kept;
    bool has_huge_integer;
};

bool operands_init(struct operands *all, Py_ssize_t room);
bool operands_add(struct operands *all, PyObject *object);
void operands_free(struct operands *all);

extern const PyType_Slot operator_slots[];

PyObject *tensor_transposed(PyObject *self, void *unused);

/* ---- traces.c ---- */

typedef struct {
    PyObject_HEAD tsr_runtime *rt;
    tsr_function *function;
    int result_count;
} Function;

tsr_array **new_array_list(Py_ssize_t count); /* NULLs, for PyMem_Free; or it raises */

/* ---- guards.c ---- These never raise. */

/* Whether the outer values that a kernel or a traced function read are unchanged. */
bool guards_hold(PyObject *guards);

/* What is now in the place that a guard watches, or NULL. */
PyObject *guard_value(PyObject *guard);

bool is_same(PyObject *a, PyObject *b);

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
int guards_add(PyObject *module);
int operators_add(PyObject *module);
int traces_add(PyObject *module);
int jit_add(PyObject *module);
