/* Tensors, and the parts of them that launches take. */
#include "module.h"

PyTypeObject *tensor_type, *parts_type;

int to_array(PyObject *object, void *array) {
    if (!PyObject_TypeCheck(object, tensor_type)) {
        PyErr_Format(PyExc_TypeError, "expected a tensor, not %R", Py_TYPE(object));
        return 0;
    }
    *(tsr_array **)array = ((Tensor *)object)->array;
    return require_current(((Tensor *)object)->rt);
}

static int to_optional_array(PyObject *object, void *array) {
    return object == Py_None || to_array(object, array);
}

/* ---- Tensors ---- */

static PyObject *leave_with_tensor(struct entry *entry, PyObject *type, tsr_array *array) {
    Tensor *self = leave(entry) ? (Tensor *)PyType_GenericAlloc((PyTypeObject *)type, 0) : NULL;
    if (!self) {
        tsr_array_release(array);
        return NULL;
    }
    self->rt = entry->rt;
    self->array = array;
    self->info = *tsr_array_describe(array);
    return (PyObject *)self;
}

static void tensor_dealloc(PyObject *object) {
    Tensor *self = (Tensor *)object;
    if (is_current(self->rt)) tsr_array_release(self->array);
    free_object(object);
}

static PyObject *tensor_create(PyObject *type, PyObject *args, PyObject *keywords) {
    static const char *const names[] = {"name",   "dtype",  "shape", "mesh",  "spec", "order",
                                        "values", "source", "path",  "local", NULL};
    tsr_array_desc desc = {.header.size = sizeof desc};
    struct entry entry;
    if (!PyArg_ParseTupleAndKeywords(
            args, keywords, "|$ziO&O&ziO&O&yO&", (char **)names, &desc.name, &desc.dtype, to_coords,
            &desc.shape, to_mesh, &desc.mesh, &desc.spec, &desc.order, to_memory, &desc.values,
            to_optional_array, &desc.source, &desc.path, to_memory, &desc.local) ||
        !enter(&entry))
        return NULL;
    desc.header.site = entry.site;
    return leave_with_tensor(&entry, type, (tsr_array_create)(entry.rt, &desc));
}

static PyObject *tensor_share(PyObject *type, PyObject *memory) {
    tsr_share_desc desc = {
        .header.size = sizeof desc, .on_release = release_object, .user = memory};
    struct entry entry;
    if (!to_memory(memory, &desc.memory) || !enter(&entry)) return NULL;
    desc.header.site = entry.site;
    tsr_array *array = (tsr_array_share)(entry.rt, &desc);
    PyObject *self = leave_with_tensor(&entry, type, tsr_array_retain(array));
    if (array) Py_INCREF(memory);
    tsr_array_release(array);
    return self;
}

static PyObject *tensor_read(PyObject *self, PyObject *memory) {
    tsr_array *array;
    const tsr_strided *to;
    struct entry entry;
    if (!to_array(self, &array) || !to_memory(memory, &to) || !enter(&entry)) return NULL;
    (tsr_array_read)(array, to, entry.site);
    return leave(&entry) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *tensor_shape(PyObject *self, void *unused) {
    const tsr_array_form *form = &((Tensor *)self)->info.form;
    return tuple_of(form->shape, form->dims);
}

static PyObject *tensor_form(PyObject *self, void *unused) {
    return PyBytes_FromStringAndSize((char *)&((Tensor *)self)->info.form, sizeof(tsr_array_form));
}

static PyObject *tensor_dtype(PyObject *self, void *unused) {
    return PyLong_FromLong(((Tensor *)self)->info.dtype);
}

static PyObject *tensor_folded(PyObject *self, void *unused) {
    return PyLong_FromLong(((Tensor *)self)->info.form.folded);
}

static PyObject *tensor_order(PyObject *self, void *unused) {
    return PyLong_FromLong(((Tensor *)self)->info.order);
}

static PyObject *tensor_spec(PyObject *self, void *unused) {
    return PyUnicode_FromString(((Tensor *)self)->info.spec);
}

static PyObject *tensor_is_replicated(PyObject *self, void *unused) {
    tsr_array *array;
    struct entry entry;
    if (!to_array(self, &array) || !enter(&entry)) return NULL;
    bool is_replicated = tsr_array_is_replicated(array);
    return leave(&entry) ? PyBool_FromLong(is_replicated) : NULL;
}

static PyObject *tensor_shares_gpu(PyObject *self, void *unused) {
    const tsr_strided *memory = tsr_array_memory(((Tensor *)self)->array);
    return memory ? PyBool_FromLong(memory->on_gpu) : Py_NewRef(Py_None);
}

/* ---- Parts ---- */

static PyObject *parts_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *tensor;
    tsr_array_access access = {0};
    int periodic;
    struct entry entry;
    if (!PyArg_ParseTuple(args, "OsO&p", &tensor, &access.parts, to_coords, &access.halo,
                          &periodic) ||
        !to_array(tensor, &access.array) || !enter(&entry))
        return NULL;
    access.periodic = periodic;
    tsr_coords shape;
    (tsr_array_part_shape)(&access, &shape, entry.site);
    Parts *self = leave(&entry) ? (Parts *)PyType_GenericAlloc(type, 0) : NULL;
    if (!self) return NULL;
    self->tensor = (Tensor *)Py_NewRef(tensor);
    self->halo = access.halo;
    self->shape = shape;
    self->periodic = periodic;
    if ((self->axes = strdup(access.parts))) return (PyObject *)self;
    Py_DECREF(self);
    return PyErr_NoMemory();
}

static void parts_dealloc(PyObject *object) {
    Parts *self = (Parts *)object;
    Py_DECREF((PyObject *)self->tensor);
    free(self->axes);
    free_object(object);
}

static PyObject *parts_tensor(PyObject *self, void *unused) {
    return Py_NewRef((PyObject *)((Parts *)self)->tensor);
}

static PyObject *parts_shape(PyObject *self, void *unused) {
    return tuple_of(((Parts *)self)->shape.at, ((Parts *)self)->shape.count);
}

static PyObject *parts_halo(PyObject *self, void *unused) {
    return tuple_of(((Parts *)self)->halo.at, ((Parts *)self)->shape.count);
}

int tensor_add(PyObject *module) {
    static PyMethodDef methods[] = {
        {"_create", METHOD(tensor_create), METH_CLASS | METH_VARARGS | METH_KEYWORDS, NULL},
        {"_share", tensor_share, METH_CLASS | METH_O, NULL},
        {"_read", tensor_read, METH_O, NULL},
        {0}};
    static PyGetSetDef properties[] = {
        {"shape", tensor_shape, .doc = "The extent of each dimension."},
        {"is_replicated", tensor_is_replicated, .doc = "Whether one rank alone may read it."},
        {"_form", .get = tensor_form},
        {"_dtype", .get = tensor_dtype},
        {"_folded", .get = tensor_folded},
        {"_order", .get = tensor_order},
        {"_spec", .get = tensor_spec},
        {"_shares_gpu", .get = tensor_shares_gpu},
        {0}};
    static PyType_Slot slots[] = {
        {Py_tp_dealloc, tensor_dealloc}, {Py_tp_methods, methods}, {Py_tp_getset, properties}, {0}};
    static PyType_Spec tensor = {"tessera._core.Tensor", sizeof(Tensor), 0,
                                 Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};

    static PyGetSetDef parts_properties[] = {
        {"tensor", parts_tensor, .doc = "The tensor that these are parts of."},
        {"shape", parts_shape, .doc = "The shape of the first and largest part, without its halo."},
        {"halo", parts_halo, .doc = "The width of the halo along each dimension."},
        {0}};
    static PyType_Slot parts_slots[] = {{Py_tp_new, parts_new},
                                        {Py_tp_dealloc, parts_dealloc},
                                        {Py_tp_getset, parts_properties},
                                        {Py_tp_doc, (void *)"The result of Tensor.parts."},
                                        {0}};
    static PyType_Spec parts = {"tessera.Parts", sizeof(Parts), 0, 0, parts_slots};
    return !(tensor_type = add_type(module, &tensor)) || !(parts_type = add_type(module, &parts));
}
