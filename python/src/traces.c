/* Traces, the functions that they give, control flow, and tapes. */
#include "module.h"

/* ---- Lists ---- */

/* These raise, and leave nothing to free, if they fail. */
static bool read_operands(struct operands *all, PyObject *list) {
    Py_ssize_t count = PyList_Size(list);
    if (count < 0 || !operands_init(all, count)) return false;
    for (Py_ssize_t o = 0; o < count; o++) {
        if (operands_add(all, PyList_GetItem(list, o))) continue;
        operands_free(all);
        return false;
    }
    return true;
}

static bool read_arrays(tsr_list *arrays, PyObject *list) {
    Py_ssize_t count = PyList_Size(list);
    tsr_array **items = count < 0 ? NULL : new_array_list(count);
    for (Py_ssize_t a = 0; items && a < count; a++) {
        if (to_array(PyList_GetItem(list, a), &items[a])) continue;
        PyMem_Free(items);
        return false;
    }
    *arrays = TSR_ARRAY(items, count);
    return items;
}

tsr_array **new_array_list(Py_ssize_t count) {
    tsr_array **arrays = PyMem_Calloc((size_t)count + 1, sizeof(tsr_array *));
    if (!arrays) PyErr_NoMemory();
    return arrays;
}

/* ---- Functions ---- */

static PyTypeObject *function_type;

static void function_dealloc(PyObject *object) {
    Function *self = (Function *)object;
    if (is_current(self->rt)) tsr_function_destroy(self->function);
    free_object(object);
}

static PyObject *control(PyObject *condition, const Function *first, const Function *second,
                         PyObject *list) {
    struct operands all;
    tsr_array *array = NULL;
    if ((condition && !to_array(condition, &array)) || !require_current(first->rt) ||
        !require_current(second->rt) || !read_operands(&all, list))
        return NULL;
    tsr_control_desc desc = {.arguments = TSR_ARRAY(all.at, all.count),
                             .results = new_array_list(second->result_count)};
    struct entry entry;
    PyObject *results = NULL;
    if (desc.results && enter(&entry)) {
        desc.header = (tsr_header){sizeof desc, entry.site};
        if (condition)
            (tsr_array_cond)(array, first->function, second->function, &desc);
        else
            (tsr_array_while)(first->function, second->function, &desc);
        results = leave_with_tensors(&entry, desc.results, second->result_count);
    }
    PyMem_Free(desc.results);
    operands_free(&all);
    return results;
}

static PyObject *cond(PyObject *module, PyObject *args) {
    PyObject *condition, *list;
    Function *if_true, *if_false;
    if (!PyArg_ParseTuple(args, "OO!O!O", &condition, function_type, &if_true, function_type,
                          &if_false, &list))
        return NULL;
    return control(condition, if_true, if_false, list);
}

static PyObject *while_loop(PyObject *module, PyObject *args) {
    PyObject *list;
    Function *condition, *body;
    if (!PyArg_ParseTuple(args, "O!O!O", function_type, &condition, function_type, &body, &list))
        return NULL;
    return control(NULL, condition, body, list);
}

/* ---- Traces ---- */

/* It passes the body a tuple of the arguments, and gets a list of the results. */
static PyObject *run_body(tsr_runtime *rt, tsr_trace *trace, PyObject *body, int count) {
    PyObject *arguments = PyTuple_New(count);
    for (int a = 0; arguments && a < count; a++) {
        PyObject *tensor = tensor_wrap(rt, tsr_array_retain(tsr_trace_argument(trace, a)));
        if (!tensor || PyTuple_SetItem(arguments, a, tensor)) Py_CLEAR(arguments);
    }
    PyObject *results = arguments ? PyObject_CallFunctionObjArgs(body, arguments, NULL) : NULL;
    Py_XDECREF(arguments);
    return results;
}

static PyObject *end_trace(tsr_trace *trace, PyObject *results) {
    tsr_trace_end_desc desc = {.header.size = sizeof desc};
    struct entry entry;
    if (!results || !read_arrays(&desc.results, results) || !enter(&entry)) {
        PyMem_Free((void *)desc.results.items);
        tsr_trace_cancel(trace);
        return NULL;
    }
    desc.header.site = entry.site;
    tsr_function *function = (tsr_trace_end)(trace, &desc);
    Function *self = leave(&entry) ? (Function *)PyType_GenericAlloc(function_type, 0) : NULL;
    PyMem_Free((void *)desc.results.items);
    if (!self) {
        tsr_function_destroy(function);
        return NULL;
    }
    self->rt = entry.rt;
    self->function = function;
    self->result_count = (int)desc.results.count;
    return (PyObject *)self;
}

/* Takes a name, a list of examples, a byte for each that says if it is read-only, and the body. */
static PyObject *trace(PyObject *module, PyObject *args) {
    tsr_trace_desc desc = {.header.size = sizeof desc};
    PyObject *examples, *body;
    const char *read_only;
    Py_ssize_t size;
    struct operands all;
    if (!PyArg_ParseTuple(args, "sOy#O", &desc.name, &examples, &read_only, &size, &body) ||
        !read_operands(&all, examples))
        return NULL;
    for (Py_ssize_t o = 0; o < all.count && o < size; o++)
        all.at[o].read_only = read_only[o];
    desc.arguments = TSR_ARRAY(all.at, all.count);
    struct entry entry;
    tsr_trace *begun = NULL;
    bool is_good = enter(&entry);
    if (is_good) {
        desc.header.site = entry.site;
        begun = (tsr_trace_begin)(entry.rt, &desc);
        is_good = leave(&entry);
    }
    operands_free(&all);
    PyObject *results = is_good ? run_body(entry.rt, begun, body, (int)all.count) : NULL;
    PyObject *function = end_trace(begun, results);
    Py_XDECREF(results);
    return function;
}

static PyObject *is_tracing(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(tsr_is_tracing());
}

/* ---- Tapes ---- */

typedef struct {
    PyObject_HEAD tsr_runtime *rt;
    tsr_tape *tape;
    int variable_count;
} Tape;

static PyTypeObject *tape_type;

static void tape_dealloc(PyObject *object) {
    Tape *self = (Tape *)object;
    if (is_current(self->rt)) tsr_tape_destroy(self->tape);
    free_object(object);
}

/* The tape ends even if the body has raised, and `outputs` is NULL. */
static PyObject *end_tape(Tape *self, PyObject *outputs, bool differentiates) {
    tsr_gradient_desc desc = {.header.size = sizeof desc};
    PyObject *error[3], *gradients = NULL;
    if (outputs && read_arrays(&desc.outputs, outputs) && differentiates)
        desc.gradients = new_array_list(self->variable_count);
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    struct entry entry;
    if (enter(&entry)) {
        desc.header.site = entry.site;
        if ((tsr_tape_end)(self->tape, &desc) && desc.gradients)
            memset(desc.gradients, 0, (size_t)self->variable_count * sizeof(tsr_array *));
        gradients =
            leave_with_tensors(&entry, desc.gradients, desc.gradients ? self->variable_count : 0);
    }
    PyMem_Free((void *)desc.outputs.items);
    PyMem_Free(desc.gradients);
    if (!error[0]) return gradients;
    Py_XDECREF(gradients);
    PyErr_Restore(error[0], error[1], error[2]);
    return NULL;
}

/* Takes a list of variables, a body that gives a list of outputs, and whether to differentiate at
 * once. It returns a tuple of the gradients, or else a Tape. */
static PyObject *record_tape(PyObject *module, PyObject *args) {
    tsr_tape_desc desc = {.header.size = sizeof desc};
    PyObject *variables, *body, *result = NULL;
    int differentiates;
    if (!PyArg_ParseTuple(args, "OOp", &variables, &body, &differentiates) ||
        !read_arrays(&desc.variables, variables))
        return NULL;
    Tape *self = (Tape *)PyType_GenericAlloc(tape_type, 0);
    struct entry entry;
    if (self && enter(&entry)) {
        desc.header.site = entry.site;
        self->rt = entry.rt;
        self->tape = (tsr_tape_begin)(entry.rt, &desc);
        self->variable_count = (int)desc.variables.count;
        PyObject *outputs = leave(&entry) ? PyObject_CallNoArgs(body) : NULL;
        if (self->tape) result = end_tape(self, outputs, differentiates);
        Py_XDECREF(outputs);
    }
    PyMem_Free((void *)desc.variables.items);
    bool gives_tape = result && !differentiates;
    Py_XDECREF(gives_tape ? result : (PyObject *)self);
    return gives_tape ? (PyObject *)self : result;
}

static PyObject *tape_gradients(PyObject *object, PyObject *cotangents) {
    const Tape *self = (Tape *)object;
    struct operands all;
    if (!require_current(self->rt) || !read_operands(&all, cotangents)) return NULL;
    tsr_gradient_desc desc = {.cotangents = TSR_ARRAY(all.at, all.count),
                              .gradients = new_array_list(self->variable_count)};
    struct entry entry;
    PyObject *gradients = NULL;
    if (desc.gradients && enter(&entry)) {
        desc.header = (tsr_header){sizeof desc, entry.site};
        (tsr_tape_gradients)(self->tape, &desc);
        gradients = leave_with_tensors(&entry, desc.gradients, self->variable_count);
    }
    PyMem_Free(desc.gradients);
    operands_free(&all);
    return gradients;
}

int traces_add(PyObject *module) {
    static PyMethodDef functions[] = {{"trace", trace, METH_VARARGS, NULL},
                                      {"is_tracing", is_tracing, METH_NOARGS, NULL},
                                      {"cond", cond, METH_VARARGS, NULL},
                                      {"while_loop", while_loop, METH_VARARGS, NULL},
                                      {"record_tape", record_tape, METH_VARARGS, NULL},
                                      {0}};
    static PyType_Slot function_slots[] = {{Py_tp_dealloc, function_dealloc}, {0}};
    static PyType_Spec function = {"tessera._core.Function", sizeof(Function), 0,
                                   Py_TPFLAGS_DISALLOW_INSTANTIATION, function_slots};
    static PyMethodDef tape_methods[] = {{"gradients", tape_gradients, METH_O, NULL}, {0}};
    static PyType_Slot tape_slots[] = {
        {Py_tp_dealloc, tape_dealloc}, {Py_tp_methods, tape_methods}, {0}};
    static PyType_Spec tape = {"tessera._core.Tape", sizeof(Tape), 0,
                               Py_TPFLAGS_DISALLOW_INSTANTIATION, tape_slots};
    return !(function_type = add_type(module, &function)) ||
           !(tape_type = add_type(module, &tape)) || PyModule_AddFunctions(module, functions);
}
