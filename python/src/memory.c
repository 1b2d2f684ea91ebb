/* Memory that other libraries own or borrow: the buffer protocol, and DLPack in both directions. */
#include "module.h"

/* ---- DLPack's binary interface, of version 1 and before ---- */

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };
enum { DL_READ_ONLY = 1, DL_IS_COPIED = 2 };

struct dl_tensor {
    void *data;
    int32_t device_type, device_id, dims;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct dl_legacy {
    struct dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_legacy *self);
};

struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    struct dl_tensor tensor;
};

static const char legacy_name[] = "dltensor", versioned_name[] = "dltensor_versioned";

static const struct {
    tsr_dtype dtype;
    uint8_t code;
} type_codes[] = {{TSR_I8, 0},        {TSR_I16, 0},        {TSR_I32, 0},  {TSR_I64, 0},
                  {TSR_U8, 1},        {TSR_U16, 1},        {TSR_U32, 1},  {TSR_U64, 1},
                  {TSR_F16, 2},       {TSR_F32, 2},        {TSR_F64, 2},  {TSR_BF16, 4},
                  {TSR_COMPLEX64, 5}, {TSR_COMPLEX128, 5}, {TSR_BOOL, 6}, {TSR_F8_E4M3, 10},
                  {TSR_F8_E5M2, 12}};

enum { TYPE_COUNT = sizeof type_codes / sizeof *type_codes };

/* ---- Memory: an array of another library, which it keeps alive ---- */

typedef struct {
    PyObject_HEAD tsr_strided strided;
    Py_buffer buffer;
    struct dl_legacy *legacy;
    struct dl_versioned *versioned;
} Memory;

static PyTypeObject *memory_type;

int to_memory(PyObject *object, void *memory) {
    if (!PyObject_TypeCheck(object, memory_type)) {
        PyErr_Format(PyExc_TypeError, "expected a Memory, not %R", Py_TYPE(object));
        return 0;
    }
    *(const tsr_strided **)memory = &((Memory *)object)->strided;
    return 1;
}

static void memory_dealloc(PyObject *object) {
    Memory *self = (Memory *)object;
    PyBuffer_Release(&self->buffer);
    if (self->legacy && self->legacy->deleter) self->legacy->deleter(self->legacy);
    if (self->versioned && self->versioned->deleter) self->versioned->deleter(self->versioned);
    free_object(object);
}

static bool set_dimensions(tsr_strided *strided, int dims) {
    strided->shape.count = strided->strides.count = dims;
    if (dims >= 0 && dims <= TSR_MAX_AXES) return true;
    PyErr_Format(PyExc_ValueError, "a tensor has 0 to %d dimensions, not %d", TSR_MAX_AXES, dims);
    return false;
}

static bool take_buffer(Memory *self, PyObject *owner, tsr_dtype dtype) {
    const Py_buffer *buffer = &self->buffer;
    if (PyObject_GetBuffer(owner, &self->buffer, PyBUF_STRIDES)) return false;
    self->strided = (tsr_strided){buffer->buf, dtype, .read_only = buffer->readonly};
    if (!set_dimensions(&self->strided, buffer->ndim)) return false;
    bool is_whole = (size_t)buffer->itemsize == tsr_dtype_size(dtype);
    for (int d = 0; is_whole && d < buffer->ndim; d++) {
        self->strided.shape.at[d] = buffer->shape[d];
        self->strided.strides.at[d] = buffer->strides[d] / buffer->itemsize;
        is_whole = buffer->strides[d] % buffer->itemsize == 0;
    }
    if (!is_whole) PyErr_SetString(PyExc_BufferError, "the strides are not whole elements");
    return is_whole;
}

static bool describe_dlpack(const struct dl_tensor *tensor, tsr_strided *strided) {
    strided->data = tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
    strided->on_gpu = tensor->device_type == DL_CUDA || tensor->device_type == DL_CUDA_MANAGED;
    for (int t = 0; t < TYPE_COUNT; t++)
        if (type_codes[t].code == tensor->code && tensor->lanes == 1 &&
            8 * tsr_dtype_size(type_codes[t].dtype) == tensor->bits)
            strided->dtype = type_codes[t].dtype;
    if (!strided->dtype)
        PyErr_Format(PyExc_BufferError, "Tessera has no type for DLPack's code %d with %d bits",
                     tensor->code, tensor->bits);
    else if (!strided->on_gpu && tensor->device_type != DL_CPU &&
             tensor->device_type != DL_CUDA_HOST)
        PyErr_Format(PyExc_BufferError, "Tessera cannot use memory of DLPack's device type %d",
                     tensor->device_type);
    if (PyErr_Occurred() || !set_dimensions(strided, tensor->dims)) return false;
    for (int d = 0; d < tensor->dims; d++) {
        strided->shape.at[d] = tensor->shape[d];
        if (tensor->strides) strided->strides.at[d] = tensor->strides[d];
    }
    if (!tensor->strides) strided->strides.count = 0;
    return true;
}

static bool take_capsule(Memory *self, PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, legacy_name)) {
        self->legacy = PyCapsule_GetPointer(capsule, legacy_name);
        PyCapsule_SetName(capsule, "used_dltensor");
        return describe_dlpack(&self->legacy->tensor, &self->strided);
    }
    if (!(self->versioned = PyCapsule_GetPointer(capsule, versioned_name))) return false;
    PyCapsule_SetName(capsule, "used_dltensor_versioned");
    if (self->versioned->major == 1) {
        self->strided.read_only = self->versioned->flags & DL_READ_ONLY;
        return describe_dlpack(&self->versioned->tensor, &self->strided);
    }
    PyErr_Format(PyExc_BufferError, "Tessera cannot read DLPack %u", self->versioned->major);
    return false;
}

/* Memory(buffer, dtype), or Memory(capsule). */
static PyObject *memory_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    PyObject *owner;
    int dtype = 0;
    if (!PyArg_ParseTuple(args, "O|i", &owner, &dtype)) return NULL;
    Memory *self = (Memory *)PyType_GenericAlloc(type, 0);
    if (self && !(dtype ? take_buffer(self, owner, (tsr_dtype)dtype) : take_capsule(self, owner))) {
        PyObject *error[3]; /* a deleter may run Python code */
        PyErr_Fetch(&error[0], &error[1], &error[2]);
        Py_CLEAR(self);
        PyErr_Restore(error[0], error[1], error[2]);
    }
    return (PyObject *)self;
}

static PyObject *memory_on_gpu(PyObject *self, void *unused) {
    return PyBool_FromLong(((Memory *)self)->strided.on_gpu);
}

static PyObject *memory_dtype(PyObject *self, void *unused) {
    return PyLong_FromLong(((Memory *)self)->strided.dtype);
}

static PyObject *memory_copy(PyObject *module, PyObject *args) {
    const tsr_strided *to, *from;
    if (!PyArg_ParseTuple(args, "O&O&", to_memory, &to, to_memory, &from)) return NULL;
    if (tsr_strided_copy(to, from)) Py_RETURN_NONE;
    return PyErr_Format(PyExc_TypeError, "cannot convert %s to %s", tsr_dtype_name(from->dtype),
                        tsr_dtype_name(to->dtype));
}

/* ---- Exports ---- */

struct export {
    struct dl_legacy legacy;
    struct dl_versioned versioned;
    tsr_strided strided;
    PyObject *owner; /* a Tensor whose memory is exported, or a Memory */
};

/* A consumer may call this on any thread, with or without the GIL, and after Python has ended. */
static void export_end(struct export *export) {
    if (Py_IsInitialized()) {
        PyGILState_STATE state = PyGILState_Ensure();
        const Tensor *tensor = (Tensor *)export->owner;
        if (is_tensor(export->owner) && is_current(tensor->rt)) tsr_array_unexport(tensor->array);
        Py_DECREF(export->owner);
        PyGILState_Release(state);
    }
    free(export);
}

static void delete_legacy(struct dl_legacy *self) {
    export_end(self->context);
}

static void delete_versioned(struct dl_versioned *self) {
    export_end(self->context);
}

/* A consumer renames the capsule, and then calls the deleter itself. */
static void delete_unused(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, legacy_name))
        delete_legacy(PyCapsule_GetPointer(capsule, legacy_name));
    else if (PyCapsule_IsValid(capsule, versioned_name))
        delete_versioned(PyCapsule_GetPointer(capsule, versioned_name));
}

static bool lend(PyObject *owner, bool on_gpu, tsr_strided *lent) {
    if (!is_tensor(owner)) {
        const tsr_strided *memory;
        if (!to_memory(owner, &memory)) return false;
        *lent = *memory;
        return true;
    }
    tsr_array *array;
    struct entry entry;
    if (!to_array(owner, &array) || !enter(&entry)) return false;
    tsr_status status = (tsr_array_export)(array, on_gpu, lent, entry.site);
    if (leave(&entry)) return true;
    if (!status) tsr_array_unexport(array);
    return false;
}

static PyObject *to_dlpack(PyObject *module, PyObject *args) {
    PyObject *owner;
    int on_gpu, is_versioned, is_copy;
    if (!PyArg_ParseTuple(args, "Oppp", &owner, &on_gpu, &is_versioned, &is_copy)) return NULL;
    struct export *export = calloc(1, sizeof *export);
    if (!export || !lend(owner, on_gpu, &export->strided)) {
        free(export);
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    }
    const tsr_strided *lent = &export->strided;
    export->owner = Py_NewRef(owner);
    struct dl_tensor tensor = {.data = lent->data,
                               .device_type = lent->on_gpu ? DL_CUDA : DL_CPU,
                               .dims = lent->shape.count,
                               .bits = (uint8_t)(8 * tsr_dtype_size(lent->dtype)),
                               .lanes = 1,
                               .shape = export->strided.shape.at,
                               .strides = export->strided.strides.at};
    for (int t = 0; t < TYPE_COUNT; t++)
        if (type_codes[t].dtype == lent->dtype) tensor.code = type_codes[t].code;
    uint64_t flags = (lent->read_only ? DL_READ_ONLY : 0U) | (is_copy ? DL_IS_COPIED : 0U);
    export->legacy = (struct dl_legacy){tensor, export, delete_legacy};
    export->versioned = (struct dl_versioned){1, 1, export, delete_versioned, flags, tensor};
    PyObject *capsule = NULL;
    if (is_versioned)
        capsule = PyCapsule_New(&export->versioned, versioned_name, delete_unused);
    else if (!lent->read_only)
        capsule = PyCapsule_New(&export->legacy, legacy_name, delete_unused);
    else
        PyErr_SetString(PyExc_BufferError, "read-only memory needs a consumer of DLPack 1");
    if (!capsule) export_end(export);
    return capsule;
}

int memory_add(PyObject *module) {
    static PyMethodDef functions[] = {{"copy_memory", memory_copy, METH_VARARGS, NULL},
                                      {"to_dlpack", to_dlpack, METH_VARARGS, NULL},
                                      {0}};
    static PyGetSetDef properties[] = {
        {"on_gpu", .get = memory_on_gpu}, {"dtype", .get = memory_dtype}, {0}};
    static PyType_Slot slots[] = {
        {Py_tp_new, memory_new}, {Py_tp_dealloc, memory_dealloc}, {Py_tp_getset, properties}, {0}};
    static PyType_Spec spec = {"tessera._core.Memory", sizeof(Memory), 0, 0, slots};
    return !(memory_type = add_type(module, &spec)) || PyModule_AddFunctions(module, functions);
}
