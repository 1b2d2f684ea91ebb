/* The module, meshes, and conversions that several files use. */
#include "module.h"

#include <dlfcn.h>

/* ---- Conversions ---- */

int to_coords(PyObject *sequence, void *result) {
    tsr_coords *coords = result;
    *coords = (tsr_coords){0};
    Py_ssize_t count = sequence == Py_None ? 0 : PySequence_Size(sequence);
    if (count > TSR_MAX_AXES)
        PyErr_Format(PyExc_ValueError, "there can be up to %d dimensions, not %zd", TSR_MAX_AXES,
                     count);
    while (coords->count < count && !PyErr_Occurred()) {
        PyObject *item = PySequence_GetItem(sequence, coords->count);
        if (item) coords->at[coords->count++] = PyLong_AsLongLong(item);
        Py_XDECREF(item);
    }
    return !PyErr_Occurred();
}

PyObject *tuple_of(const int64_t *numbers, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int n = 0; tuple && n < count; n++) {
        PyObject *number = PyLong_FromLongLong(numbers[n]);
        if (!number || PyTuple_SetItem(tuple, n, number)) Py_CLEAR(tuple);
    }
    return tuple;
}

PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    return type && !PyModule_AddType(module, type) ? type : NULL;
}

void free_object(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

void retain_object(void *object) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_INCREF(object);
    PyGILState_Release(state);
}

void release_object(void *object) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(object);
    PyGILState_Release(state);
}

/* ---- Meshes ---- */

typedef struct {
    PyObject_HEAD tsr_runtime *rt;
    tsr_mesh *mesh;
} Mesh;

static PyTypeObject *mesh_type;

int to_mesh(PyObject *object, void *mesh) {
    *(tsr_mesh **)mesh = NULL;
    if (object == Py_None) return 1;
    if (!PyObject_TypeCheck(object, mesh_type)) {
        PyErr_Format(PyExc_TypeError, "expected a mesh, not %R", object);
        return 0;
    }
    *(tsr_mesh **)mesh = ((Mesh *)object)->mesh;
    return require_current(((Mesh *)object)->rt);
}

PyObject *mesh_wrap(tsr_runtime *rt, tsr_mesh *mesh) {
    Mesh *self = (Mesh *)PyType_GenericAlloc(mesh_type, 0);
    if (!self) return NULL;
    self->rt = rt;
    self->mesh = mesh;
    return (PyObject *)self;
}

static PyObject *leave_with_mesh(struct entry *entry, tsr_mesh *mesh) {
    return leave(entry) ? mesh_wrap(entry->rt, mesh) : NULL;
}

/* Returns the mesh's number, and a dict of the sizes of its axes. */
static PyObject *mesh_describe(PyObject *module, PyObject *object) {
    tsr_mesh *mesh;
    PyObject *sizes = to_mesh(object, &mesh) ? PyDict_New() : NULL;
    for (int a = 0; sizes && tsr_mesh_axis(mesh, a).name; a++) {
        PyObject *size = PyLong_FromLongLong(tsr_mesh_axis(mesh, a).size);
        if (!size || PyDict_SetItemString(sizes, tsr_mesh_axis(mesh, a).name, size))
            Py_CLEAR(sizes);
        Py_XDECREF(size);
    }
    return sizes ? Py_BuildValue("KN", (unsigned long long)tsr_mesh_id(mesh), sizes) : NULL;
}

/* The ranks come as the bytes of an array of ints. */
static PyObject *mesh_create(PyObject *module, PyObject *args) {
    PyObject *names;
    tsr_coords shape;
    const char *ranks;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "O!O&y#", &PyTuple_Type, &names, to_coords, &shape, &ranks, &size))
        return NULL;
    tsr_axis axes[TSR_MAX_AXES];
    for (int a = 0; a < shape.count; a++) {
        PyObject *name = PyTuple_GetItem(names, a);
        if (!name || !PyArg_Parse(name, "s", &axes[a].name)) return NULL;
        axes[a].size = shape.at[a];
    }
    struct entry entry;
    if (!enter(&entry)) return NULL;
    tsr_mesh_desc desc = {HEADER(desc, entry.site), .axes = TSR_ARRAY(axes, shape.count)};
    if (size) desc.ranks = (tsr_list){ranks, (size_t)size / sizeof(int), sizeof(int)};
    return leave_with_mesh(&entry, (tsr_mesh_create)(entry.rt, &desc));
}

static PyObject *mesh_slice(PyObject *module, PyObject *args) {
    tsr_mesh *mesh;
    const char *axis;
    long long index;
    struct entry entry;
    if (!PyArg_ParseTuple(args, "O&sL", to_mesh, &mesh, &axis, &index) || !enter(&entry))
        return NULL;
    return leave_with_mesh(&entry, (tsr_mesh_slice)(mesh, axis, index, entry.site));
}

static PyObject *mesh_balance(PyObject *module, PyObject *args) {
    int points, axes;
    if (!PyArg_ParseTuple(args, "ii", &points, &axes)) return NULL;
    tsr_coords shape = tsr_mesh_balance(points, axes);
    return tuple_of(shape.at, shape.count);
}

/* ---- The module ---- */

static PyObject *dtype_info(PyObject *module, PyObject *args) {
    int dtype;
    if (!PyArg_ParseTuple(args, "i", &dtype)) return NULL;
    return Py_BuildValue("zn", tsr_dtype_name((tsr_dtype)dtype),
                         (Py_ssize_t)tsr_dtype_size((tsr_dtype)dtype));
}

static PyObject *library_path(PyObject *module, PyObject *unused) {
    Dl_info library;
    if (dladdr((void *)tsr_dtype_name, &library))
        return PyUnicode_DecodeFSDefault(library.dli_fname);
    return PyErr_Format(PyExc_OSError, "the loader does not know Tessera's library");
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    static PyMethodDef functions[] = {{"mesh_create", mesh_create, METH_VARARGS, NULL},
                                      {"mesh_describe", mesh_describe, METH_O, NULL},
                                      {"mesh_slice", mesh_slice, METH_VARARGS, NULL},
                                      {"mesh_balance", mesh_balance, METH_VARARGS, NULL},
                                      {"dtype_info", dtype_info, METH_VARARGS, NULL},
                                      {"library_path", library_path, METH_NOARGS, NULL},
                                      {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tessera._core", .m_size = -1,
                                     .m_methods = functions};
    static PyType_Slot slots[] = {{0}};
    static PyType_Spec mesh = {"tessera._core.Mesh", sizeof(Mesh), 0,
                               Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    PyObject *module = PyModule_Create(&definition);
    if (module &&
        (!(mesh_type = add_type(module, &mesh)) ||
         PyModule_AddStringConstant(module, "version", TESSERA_VERSION) || runtime_add(module) ||
         tensor_add(module) || memory_add(module) || launch_add(module) || mapper_add(module) ||
         files_add(module) || tile_add(module) || guards_add(module) || operators_add(module) ||
         traces_add(module) || jit_add(module)))
        Py_CLEAR(module);
    return module;
}
