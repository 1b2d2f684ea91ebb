/* What tessera._kernel needs: the builder of tsr_tile.h. */
#include "module.h"

#include <tsr_tile.h>

/* ---- TileKernel ----
 *
 * A mistake raises nothing here. As in C it stays with the kernel, and error() returns it. */

struct tile_kernel {
    PyObject_HEAD tsr_tile_kernel *kernel;
};

static PyTypeObject *tile_kernel_type;

static tsr_tile_kernel *kernel_of(PyObject *self) {
    return ((struct tile_kernel *)self)->kernel;
}

static PyObject *type_tuple(tsr_tile_type type) {
    return Py_BuildValue("iNN", type.dtype, tuple_of(type.shape.at, type.shape.count),
                         PyBool_FromLong(type.weak));
}

static PyObject *error_tuple(const tsr_tile_error *error) {
    const char *file = error->site.file ? error->site.file : "";
    return Py_BuildValue(
        "iNiN", error->kind, PyUnicode_DecodeFSDefault(file), error->site.line,
        PyUnicode_DecodeUTF8(error->message, (Py_ssize_t)strlen(error->message), "replace"));
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    const char *name;
    tsr_site site;
    if (!PyArg_ParseTuple(args, "syi", &name, &site.file, &site.line)) return NULL;
    struct tile_kernel *self = (struct tile_kernel *)PyType_GenericAlloc(type, 0);
    if (self) self->kernel = (tsr_tile_create)(name, site);
    return (PyObject *)self;
}

static void destroy(PyObject *self) {
    tsr_tile_destroy(kernel_of(self));
    free_object(self);
}

static PyObject *declare(PyObject *self, PyObject *args) {
    tsr_tile_argument_desc desc = {.header.size = sizeof desc};
    int weak;
    if (!PyArg_ParseTuple(args, "(yi)siziiIp", &desc.header.site.file, &desc.header.site.line,
                          &desc.name, &desc.dtype, &desc.extents, &desc.privilege, &desc.op,
                          &desc.folded, &weak))
        return NULL;
    desc.weak = weak;
    return PyLong_FromLong(
        (desc.extents ? tsr_tile_tensor : tsr_tile_scalar)(kernel_of(self), &desc));
}

static PyObject *parameter(PyObject *self, PyObject *args) {
    tsr_site site;
    const char *name;
    int value;
    if (!PyArg_ParseTuple(args, "(yi)si", &site.file, &site.line, &name, &value)) return NULL;
    return PyLong_FromLong((tsr_tile_parameter)(kernel_of(self), name, value, site));
}

static PyObject *number(PyObject *self, PyObject *args) {
    tsr_site site;
    PyObject *value;
    if (!PyArg_ParseTuple(args, "(yi)O", &site.file, &site.line, &value)) return NULL;
    if (PyFloat_Check(value))
        return PyLong_FromLong((tsr_tile_real)(kernel_of(self), PyFloat_AsDouble(value), site));
    int64_t integer = PyLong_AsLongLong(value);
    if (PyErr_Occurred()) return NULL;
    return PyLong_FromLong((tsr_tile_integer)(kernel_of(self), integer, site));
}

static PyObject *operation(PyObject *self, PyObject *args, PyObject *keywords) {
    static const char *names[] = {
        "",         "",        "",        "dtype",   "shape",   "axes",     "offsets", "steps",
        "keepdims", "outside", "mask",    "combine", "text",    "fallback", "vector",  "prefetch",
        "stages",   "warps",   "cluster", "layout",  "padding", NULL};
    tsr_tile_op_desc d = {.header.size = sizeof d};
    PyObject *site, *given;
    int keepdims = 0;
    if (!PyArg_ParseTupleAndKeywords(
            args, keywords, "O!sO!|$iO&O&O&O&piiisiiiiiiii", (char **)names, &PyTuple_Type, &site,
            &d.name, &PyTuple_Type, &given, &d.dtype, to_coords, &d.shape, to_coords, &d.axes,
            to_coords, &d.offsets, to_coords, &d.steps, &keepdims, &d.outside, &d.mask, &d.combine,
            &d.text, &d.fallback, &d.vector, &d.prefetch, &d.stages, &d.warps, &d.cluster,
            &d.layout, &d.padding) ||
        !PyArg_ParseTuple(site, "yi", &d.header.site.file, &d.header.site.line))
        return NULL;
    tsr_tile_value operands[TSR_TILE_MAX_OPERANDS];
    Py_ssize_t count = PyTuple_Size(given);
    if (count > TSR_TILE_MAX_OPERANDS)
        return PyErr_Format(PyExc_ValueError, "\"%s\" is given more than %d values", d.name,
                            TSR_TILE_MAX_OPERANDS);
    for (Py_ssize_t o = 0; o < count; o++)
        operands[o] = (tsr_tile_value)PyLong_AsLong(PyTuple_GetItem(given, o));
    if (PyErr_Occurred()) return NULL;
    d.operands = TSR_ARRAY(operands, (size_t)count);
    d.keepdims = keepdims;
    return PyLong_FromLong((tsr_tile_op)(kernel_of(self), &d));
}

static PyObject *argument(PyObject *self, PyObject *args) {
    int opener, n;
    if (!PyArg_ParseTuple(args, "ii", &opener, &n)) return NULL;
    return PyLong_FromLong(tsr_tile_argument(kernel_of(self), opener, n));
}

static PyObject *result(PyObject *self, PyObject *args) {
    int opener, n;
    if (!PyArg_ParseTuple(args, "ii", &opener, &n)) return NULL;
    return PyLong_FromLong(tsr_tile_result(kernel_of(self), opener, n));
}

static PyObject *type_of(PyObject *self, PyObject *args) {
    int value;
    if (!PyArg_ParseTuple(args, "i", &value)) return NULL;
    return type_tuple(tsr_tile_type_of(kernel_of(self), value));
}

static PyObject *common_type(PyObject *self, PyObject *args) {
    int a, b;
    if (!PyArg_ParseTuple(args, "ii", &a, &b)) return NULL;
    tsr_tile_type type = tsr_tile_common_type(tsr_tile_type_of(kernel_of(self), a),
                                              tsr_tile_type_of(kernel_of(self), b));
    return type.dtype ? type_tuple(type) : Py_NewRef(Py_None);
}

static PyObject *cancel(PyObject *self, PyObject *unused) {
    tsr_tile_cancel(kernel_of(self));
    return Py_NewRef(Py_None);
}

static PyObject *finish(PyObject *self, PyObject *unused) {
    tsr_tile_finish(kernel_of(self));
    return Py_NewRef(Py_None);
}

static PyObject *first_error(PyObject *self, PyObject *unused) {
    const tsr_tile_error *error = tsr_tile_error_of(kernel_of(self));
    return error ? error_tuple(error) : Py_NewRef(Py_None);
}

/* A call as Python describes it: a type and a shape for each tensor, and the scalars' bytes. */
struct call {
    tsr_view views[TSR_MAX_ACCESSES];
    int count;
    tsr_value args;
};

static bool read_call(struct call *call, PyObject *views, PyObject *words) {
    char *bytes;
    Py_ssize_t size, count = PyTuple_Size(views);
    if (count > TSR_MAX_ACCESSES)
        PyErr_Format(PyExc_TypeError, "a kernel takes up to %d tensors", TSR_MAX_ACCESSES);
    if (PyErr_Occurred() || PyBytes_AsStringAndSize(words, &bytes, &size)) return false;
    call->args = (tsr_value){bytes, (size_t)size, 0};
    for (call->count = 0; call->count < count; call->count++) {
        tsr_view *view = memset(&call->views[call->count], 0, sizeof *view);
        tsr_coords shape;
        int dtype;
        if (!PyArg_Parse(PyTuple_GetItem(views, call->count), "(iO&)", &dtype, to_coords, &shape))
            return false;
        view->dtype = (tsr_dtype)dtype;
        view->dims = shape.count < TSR_MAX_DIMS ? shape.count : TSR_MAX_DIMS;
        int64_t stride = 1;
        for (int d = view->dims - 1; d >= 0; stride *= shape.at[d--]) {
            view->hi[d] = shape.at[d];
            view->stride[d] = stride;
        }
    }
    return true;
}

static PyObject *check(PyObject *self, PyObject *args) {
    PyObject *views, *words;
    struct call call;
    tsr_tile_error error;
    if (!PyArg_ParseTuple(args, "OO", &views, &words) || !read_call(&call, views, words))
        return NULL;
    return tsr_tile_check(kernel_of(self), call.views, call.count, call.args, &error)
               ? error_tuple(&error)
               : Py_NewRef(Py_None);
}

static PyObject *compile(PyObject *self, PyObject *args) {
    PyObject *views, *words;
    struct call call;
    int arch;
    tsr_tile_error error;
    if (!PyArg_ParseTuple(args, "OOi", &views, &words, &arch) || !read_call(&call, views, words))
        return NULL;
    PyThreadState *state = PyEval_SaveThread();
    tsr_status status =
        tsr_tile_compile(kernel_of(self), call.views, call.count, call.args, arch, &error);
    PyEval_RestoreThread(state);
    return status ? error_tuple(&error) : Py_NewRef(Py_None);
}

/* Returns the text, or an error's tuple. */
static PyObject *code(PyObject *self, PyObject *args) {
    const char *stage;
    int arch;
    if (!PyArg_ParseTuple(args, "si", &stage, &arch)) return NULL;
    tsr_tile_error error;
    PyThreadState *state = PyEval_SaveThread();
    char *text = tsr_tile_code(kernel_of(self), stage, arch, &error);
    PyEval_RestoreThread(state);
    if (!text) return error_tuple(&error);
    PyObject *string = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    free(text);
    return string;
}

static PyMethodDef methods[] = {{"declare", declare, METH_VARARGS, NULL},
                                {"parameter", parameter, METH_VARARGS, NULL},
                                {"number", number, METH_VARARGS, NULL},
                                {"op", METHOD(operation), METH_VARARGS | METH_KEYWORDS, NULL},
                                {"argument", argument, METH_VARARGS, NULL},
                                {"result", result, METH_VARARGS, NULL},
                                {"type_of", type_of, METH_VARARGS, NULL},
                                {"common_type", common_type, METH_VARARGS, NULL},
                                {"cancel", cancel, METH_NOARGS, NULL},
                                {"finish", finish, METH_NOARGS, NULL},
                                {"error", first_error, METH_NOARGS, NULL},
                                {"check", check, METH_VARARGS, NULL},
                                {"compile", compile, METH_VARARGS, NULL},
                                {"code", code, METH_VARARGS, NULL},
                                {0}};

static PyObject *tile_task(PyObject *module, PyObject *given) {
    tsr_tile_kernel *kernels[TSR_MAX_CANDIDATES];
    Py_ssize_t count = PyTuple_Size(given);
    if (count > TSR_MAX_CANDIDATES)
        PyErr_Format(PyExc_ValueError, "a kernel has up to %d candidates", TSR_MAX_CANDIDATES);
    for (Py_ssize_t k = 0; k < count && !PyErr_Occurred(); k++) {
        PyObject *kernel;
        if (PyArg_Parse(PyTuple_GetItem(given, k), "O!", tile_kernel_type, &kernel))
            kernels[k] = kernel_of(kernel);
    }
    struct entry entry;
    if (PyErr_Occurred() || !enter(&entry)) return NULL;
    tsr_tile_task_desc desc = {HEADER(desc, entry.site), .kernels = TSR_ARRAY(kernels, count)};
    tsr_task *task = (tsr_tile_task)(entry.rt, &desc);
    return leave(&entry) ? task_borrow(entry.rt, task) : NULL;
}

int tile_add(PyObject *module) {
    static PyMethodDef functions[] = {{"tile_task", tile_task, METH_O, NULL}, {0}};
    static PyType_Slot slots[] = {
        {Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0}};
    static PyType_Spec spec = {"tessera._core.TileKernel", sizeof(struct tile_kernel), 0,
                               Py_TPFLAGS_DEFAULT, slots};
    return !(tile_kernel_type = add_type(module, &spec)) ||
           PyModule_AddFunctions(module, functions);
}
