/* Tensors, and the parts of them that launches take. */
#include "module.h"

PyTypeObject *parts_type;
struct package package;

tsr_dtype widest_of_kind(tsr_dtype dtype) {
    if (dtype == TSR_BOOL || dtype == TSR_U64 || dtype == TSR_I64 || dtype == TSR_F64) return dtype;
    if (dtype == TSR_COMPLEX64 || dtype == TSR_COMPLEX128) return TSR_COMPLEX128;
    return strchr("iu", *tsr_dtype_name(dtype)) ? TSR_I64 : TSR_F64;
}

int to_array(PyObject *object, void *array) {
    if (!is_tensor(object)) {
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

PyObject *tensor_wrap(tsr_runtime *rt, tsr_array *array) {
    Tensor *self = (Tensor *)PyType_GenericAlloc(package.tensor_class, 0);
    if (!self) {
        tsr_array_release(array);
        return NULL;
    }
    self->rt = rt;
    self->array = array;
    self->info = tsr_array_describe(array);
    return (PyObject *)self;
}

PyObject *leave_with_tensor(struct entry *entry, tsr_array *array) {
    if (leave(entry)) return tensor_wrap(entry->rt, array);
    tsr_array_release(array);
    return NULL;
}

PyObject *tensors_wrap(tsr_runtime *rt, tsr_array *const *arrays, int count) {
    PyObject *tuple = rt ? PyTuple_New(count) : NULL;
    for (int a = 0; a < count; a++) {
        if (!tuple) tsr_array_release(arrays[a]);
        PyObject *tensor = tuple ? tensor_wrap(rt, arrays[a]) : NULL;
        if (!tensor || PyTuple_SetItem(tuple, a, tensor)) Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *leave_with_tensors(struct entry *entry, tsr_array *const *arrays, int count) {
    return tensors_wrap(leave(entry) ? entry->rt : NULL, arrays, count);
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
    return leave_with_tensor(&entry, (tsr_array_create)(entry.rt, &desc));
}

/* Returns NULL, and raises nothing, if the call would block or fail. */
static PyObject *create_at_once(tsr_array_desc *desc) {
    tsr_runtime *rt = idle_runtime();
    desc->header.size = sizeof *desc;
    desc->never_blocks = true;
    tsr_array *array = rt ? (tsr_array_create)(rt, desc) : NULL;
    return array ? tensor_wrap(rt, array) : NULL;
}

/* The type of a buffer's elements, if they are aligned and in the machine's order; or else 0. */
static tsr_dtype dtype_of_format(const char *format) {
    static const char letters[] = "dfl?iebhqBHILQ";
    static const tsr_dtype types[] = {TSR_F64, TSR_F32, TSR_I64, TSR_BOOL, TSR_I32,
                                      TSR_F16, TSR_I8,  TSR_I16, TSR_I64,  TSR_U8,
                                      TSR_U16, TSR_U32, TSR_U64, TSR_U64};
    const char *found = *format && !format[1] ? strchr(letters, *format) : NULL;
    return found ? types[found - letters] : 0;
}

PyObject *copy_at_once(PyObject *object) {
    if (is_tensor(object)) {
        const Tensor *source = (Tensor *)object;
        return is_current(source->rt) ? create_at_once(&(tsr_array_desc){.source = source->array})
                                      : NULL;
    }
    Py_buffer buffer;
    if (!Py_IS_TYPE(object, package.numpy_array) &&
        !PyObject_TypeCheck(object, package.numpy_scalar))
        return NULL;
    if (PyObject_GetBuffer(object, &buffer, PyBUF_RECORDS_RO)) {
        PyErr_Clear();
        return NULL;
    }
    /* A scalar that is no number, such as a date, gives its bytes. */
    int dims = Py_IS_TYPE(object, package.numpy_array) ? buffer.ndim : 0;
    tsr_strided values = {
        buffer.buf, dtype_of_format(buffer.format), {.count = dims}, .strides.count = dims};
    bool is_plain = values.dtype && dims == buffer.ndim && dims <= TSR_MAX_AXES;
    for (int d = 0; is_plain && d < dims; d++) {
        values.shape.at[d] = buffer.shape[d];
        values.strides.at[d] = buffer.strides[d] / buffer.itemsize;
        is_plain = buffer.strides[d] % buffer.itemsize == 0;
    }
    PyObject *copy = is_plain ? create_at_once(&(tsr_array_desc){.values = &values}) : NULL;
    PyBuffer_Release(&buffer);
    return copy;
}

static PyObject *or_none(PyObject *made) {
    return made || PyErr_Occurred() ? made : Py_NewRef(Py_None);
}

static PyObject *small_copy(PyObject *module, PyObject *object) {
    return or_none(copy_at_once(object));
}

static PyObject *small_zeros(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected a shape and a type's code");
    tsr_array_desc desc = {.dtype = (tsr_dtype)PyLong_AsLong(args[1])};
    return to_coords(args[0], &desc.shape) ? or_none(create_at_once(&desc)) : NULL;
}

static PyObject *tensor_share(PyObject *type, PyObject *memory) {
    tsr_share_desc desc = {
        .header.size = sizeof desc, .on_release = release_object, .user = memory};
    struct entry entry;
    if (!to_memory(memory, &desc.memory) || !enter(&entry)) return NULL;
    desc.header.site = entry.site;
    tsr_array *array = (tsr_array_share)(entry.rt, &desc);
    PyObject *self = leave_with_tensor(&entry, tsr_array_retain(array));
    if (array) Py_INCREF(memory);
    tsr_array_release(array);
    return self;
}

static PyObject *tensor_read(PyObject *self, PyObject *memory) {
    tsr_array *array;
    const tsr_strided *to;
    struct entry entry;
    if (!to_array(self, &array) || !to_memory(memory, &to)) return NULL;
    const tsr_array_info *info = ((Tensor *)self)->info;
    void *data = idle_runtime() ? (void *)tsr_array_peek(array) : NULL;
    if (data && tsr_strided_copy(to, &(tsr_strided){data, info->dtype, .shape = info->shape}))
        Py_RETURN_NONE;
    if (!enter(&entry)) return NULL;
    (tsr_array_read)(array, to, entry.site);
    return leave(&entry) ? Py_NewRef(Py_None) : NULL;
}

/* ---- Numbers ---- */

static PyObject *tensor_item(PyObject *self, PyObject *unused) {
    const tsr_array_info *info = ((Tensor *)self)->info;
    if (info->size != 1) {
        PyObject *shape = tuple_of(info->shape.at, info->shape.count);
        if (shape)
            PyErr_Format(PyExc_ValueError, "a tensor of shape %R is not a single number", shape);
        Py_XDECREF(shape);
        return NULL;
    }
    union {
        bool truth;
        long long integer;
        unsigned long long natural;
        double parts[2];
    } value;
    tsr_dtype dtype = widest_of_kind(info->dtype);
    tsr_array *array;
    struct entry entry;
    if (!to_array(self, &array)) return NULL;
    const void *data = idle_runtime() ? tsr_array_peek(array) : NULL;
    if (data && info->dtype == TSR_F32) return PyFloat_FromDouble(*(const float *)data);
    if (data && info->dtype == dtype) {
        memcpy(&value, data, tsr_dtype_size(dtype));
    } else {
        if (!enter(&entry)) return NULL;
        (tsr_array_read)(array, &(tsr_strided){&value, dtype, .shape = info->shape}, entry.site);
        if (!leave(&entry)) return NULL;
    }
    if (dtype == TSR_F64) return PyFloat_FromDouble(value.parts[0]);
    if (dtype == TSR_BOOL) return PyBool_FromLong(value.truth);
    if (dtype == TSR_I64) return PyLong_FromLongLong(value.integer);
    if (dtype == TSR_U64) return PyLong_FromUnsignedLongLong(value.natural);
    return PyComplex_FromDoubles(value.parts[0], value.parts[1]);
}

static PyObject *item_as(PyObject *self, PyObject *(*convert)(PyObject *number)) {
    PyObject *item = tensor_item(self, NULL), *number = item ? convert(item) : NULL;
    Py_XDECREF(item);
    return number;
}

static PyObject *tensor_float(PyObject *self) {
    return item_as(self, PyNumber_Float);
}

static PyObject *tensor_int(PyObject *self) {
    return item_as(self, PyNumber_Long);
}

static PyObject *tensor_index(PyObject *self) {
    const tsr_array_info *info = ((Tensor *)self)->info;
    tsr_dtype dtype = widest_of_kind(info->dtype);
    if (!info->shape.count && (dtype == TSR_I64 || dtype == TSR_U64))
        return tensor_item(self, NULL);
    return PyErr_Format(PyExc_TypeError,
                        "only a tensor of integers with no dimensions is an index");
}

static int tensor_bool(PyObject *self) {
    PyObject *item = tensor_item(self, NULL);
    int truth = item ? PyObject_IsTrue(item) : -1;
    Py_XDECREF(item);
    return truth;
}

/* ---- Properties ---- */

static Py_ssize_t tensor_length(PyObject *self) {
    const tsr_coords *shape = &((Tensor *)self)->info->shape;
    if (!shape->count)
        PyErr_SetString(PyExc_TypeError, "a tensor with no dimensions has no length");
    return shape->count ? shape->at[0] : -1;
}

/* NumPy 1 takes a list of tensors only if they are sequences. */
static PyObject *tensor_row(PyObject *self, Py_ssize_t index) {
    PyObject *key = PyLong_FromSsize_t(index), *row = key ? PyObject_GetItem(self, key) : NULL;
    Py_XDECREF(key);
    return row;
}

static PyObject *tensor_shape(PyObject *self, void *unused) {
    const tsr_coords *shape = &((Tensor *)self)->info->shape;
    return tuple_of(shape->at, shape->count);
}

static PyObject *tensor_ndim(PyObject *self, void *unused) {
    return PyLong_FromLong(((Tensor *)self)->info->shape.count);
}

static PyObject *tensor_size(PyObject *self, void *unused) {
    return PyLong_FromLongLong(((Tensor *)self)->info->size);
}

static PyObject *tensor_dtype(PyObject *self, void *unused) {
    return PySequence_GetItem(package.dtypes, ((Tensor *)self)->info->dtype);
}

/* The closure is the offset of a bool in tsr_array_info. */
static PyObject *tensor_flag(PyObject *self, void *offset) {
    return PyBool_FromLong(((const bool *)((Tensor *)self)->info)[(size_t)offset]);
}

/* A traced float passes `isinstance(x, float)`, so a function takes the branch that it would take
 * without jit. */
static PyObject *tensor_class(PyObject *self, void *unused) {
    const tsr_array_info *info = ((Tensor *)self)->info;
    bool is_float = info->is_number && info->dtype == TSR_F64;
    return Py_NewRef((PyObject *)(is_float ? &PyFloat_Type : Py_TYPE(self)));
}

#define FLAG(name)                                                                                 \
    { "_" #name, tensor_flag, .closure = (void *)offsetof(tsr_array_info, name) }

bool find_layout(PyObject *tensor, bool compute, tsr_array_layout *layout, char **spec) {
    tsr_array *array;
    struct entry entry;
    if (!to_array(tensor, &array) || !enter(&entry)) return false;
    if (!(tsr_array_find_layout)(array, compute, layout, entry.site) && spec)
        *spec = strdup(layout->spec);
    return leave(&entry);
}

/* Gives the fields of _tensor.Placement. */
static PyObject *tensor_layout(PyObject *self, PyObject *compute) {
    tsr_array_layout layout;
    char *spec = NULL;
    PyObject *fields = NULL;
    if (find_layout(self, compute == Py_True, &layout, &spec))
        fields = Py_BuildValue(
            "NsiNIy#",
            layout.mesh ? mesh_wrap(((Tensor *)self)->rt, layout.mesh) : Py_NewRef(Py_None), spec,
            layout.order, PyBool_FromLong(layout.is_stated), layout.form.folded,
            (char *)&layout.form, (Py_ssize_t)sizeof layout.form);
    free(spec);
    return fields;
}

static PyObject *tensor_test(PyObject *self, bool (*test)(const tsr_array *array)) {
    tsr_array *array;
    struct entry entry;
    if (!to_array(self, &array) || !enter(&entry)) return NULL;
    bool holds = test(array);
    return leave(&entry) ? PyBool_FromLong(holds) : NULL;
}

static PyObject *tensor_is_replicated(PyObject *self, void *unused) {
    return tensor_test(self, tsr_array_is_replicated);
}

static PyObject *tensor_is_tracked(PyObject *self, void *unused) {
    return tensor_test(self, tsr_array_is_tracked);
}

static PyObject *tensor_is_on_host(PyObject *self, void *unused) {
    return PyBool_FromLong(is_current(((Tensor *)self)->rt) && idle_runtime() &&
                           tsr_array_peek(((Tensor *)self)->array));
}

static PyObject *tensor_shares_gpu(PyObject *self, void *unused) {
    tsr_strided memory;
    if (!tsr_array_memory(((Tensor *)self)->array, &memory)) Py_RETURN_NONE;
    return PyBool_FromLong(memory.on_gpu);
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

/* ---- The module ---- */

static PyObject *set_package(PyObject *module, PyObject *args) {
    if (!PyArg_ParseTuple(args, "O!O!OOO!O!O!", &PyType_Type, &package.tensor_class, &PyList_Type,
                          &package.dtypes, &package.dtype_of, &package.to_tensor, &PyType_Type,
                          &package.numpy_bool, &PyType_Type, &package.numpy_array, &PyType_Type,
                          &package.numpy_scalar))
        return NULL;
    Py_INCREF(args);
    Py_RETURN_NONE;
}

static PyTypeObject *add_tensor_type(PyObject *module) {
    static PyMethodDef methods[] = {
        {"_create", METHOD(tensor_create), METH_CLASS | METH_VARARGS | METH_KEYWORDS, NULL},
        {"_share", tensor_share, METH_CLASS | METH_O, NULL},
        {"_read", tensor_read, METH_O, NULL},
        {"_find_layout", tensor_layout, METH_O, NULL},
        {"item", tensor_item, METH_NOARGS,
         "item($self, /)\n--\n\nThe value of a tensor of one element, as a Python number.\n\n"
         ">>> ts.asarray(3).item()\n3\n"},
        {0}};
    static PyGetSetDef properties[] = {
        {"shape", tensor_shape, .doc = "The extent of each dimension."},
        {"ndim", tensor_ndim, .doc = "The number of its dimensions."},
        {"size", tensor_size, .doc = "The number of its elements."},
        {"dtype", tensor_dtype, .doc = "The type of its elements."},
        {"T", tensor_transposed, .doc = "A view with the dimensions in reverse order."},
        {"is_replicated", tensor_is_replicated, .doc = "Whether one rank alone may read it."},
        {"_is_on_host", .get = tensor_is_on_host},
        {"_is_tracked", .get = tensor_is_tracked},
        {"_shares_gpu", .get = tensor_shares_gpu},
        {"__class__", .get = tensor_class},
        FLAG(is_number),    // NOLINT(performance-no-int-to-ptr)
        FLAG(is_view),      // NOLINT(performance-no-int-to-ptr)
        FLAG(is_scalar),    // NOLINT(performance-no-int-to-ptr)
        FLAG(was_assigned), // NOLINT(performance-no-int-to-ptr)
        {0}};
    PyType_Slot slots[64] = {{Py_tp_dealloc, tensor_dealloc}, {Py_tp_methods, methods},
                             {Py_tp_getset, properties},      {Py_nb_float, tensor_float},
                             {Py_nb_int, tensor_int},         {Py_nb_index, tensor_index},
                             {Py_nb_bool, tensor_bool},       {Py_mp_length, tensor_length},
                             {Py_sq_item, tensor_row},        {Py_sq_length, tensor_length}};
    PyType_Slot *end = slots;
    while (end->slot)
        end++;
    for (const PyType_Slot *slot = operator_slots; slot->slot; slot++)
        *end++ = *slot;
    PyType_Spec spec = {"tessera._core.Tensor", sizeof(Tensor), 0,
                        Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    return add_type(module, &spec);
}

int tensor_add(PyObject *module) {
    static PyMethodDef functions[] = {{"set_package", set_package, METH_VARARGS, NULL},
                                      {"small_copy", small_copy, METH_O, NULL},
                                      {"small_zeros", METHOD(small_zeros), METH_FASTCALL, NULL},
                                      {0}};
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
    return !add_tensor_type(module) || PyModule_AddFunctions(module, functions) ||
           !(parts_type = add_type(module, &parts));
}
