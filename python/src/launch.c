/* Tasks, and launching them. python/tessera/_launch.py explains bindings. */
#include "module.h"

enum {
    MOST_ARGUMENTS = 128,
    MOST_WORDS = 512,     /* of scalars */
    MOST_BINDINGS = 1024, /* that one launchable remembers */
    KEY_WORDS = 2 + 3 * TSR_MAX_AXES
};

/* ---- Tasks ---- */

typedef struct {
    PyObject_HEAD tsr_runtime *rt;
    tsr_task *task;
    bool is_borrowed; /* from a library, which may keep the handle for itself */
    bool has_effects;
} Task;

static PyTypeObject *task_type;

PyObject *task_wrap(tsr_runtime *rt, tsr_task *task) {
    Task *self = (Task *)PyType_GenericAlloc(task_type, 0);
    if (!self) return NULL;
    self->rt = rt;
    self->task = task;
    return (PyObject *)self;
}

PyObject *task_borrow(tsr_runtime *rt, tsr_task *task) {
    PyObject *self = task_wrap(rt, task);
    if (self) ((Task *)self)->is_borrowed = true;
    return self;
}

static PyObject *with_effects(PyObject *task, bool has_effects) {
    if (task) ((Task *)task)->has_effects = has_effects;
    return task;
}

static void task_dealloc(PyObject *object) {
    Task *self = (Task *)object;
    if (is_current(self->rt) && !self->is_borrowed) tsr_task_dispose(self->rt, self->task);
    free_object(object);
}

static PyObject *describe_piece(tsr_call *call, int access, const tsr_array_form *form) {
    tsr_view view = tsr_call_view(call, access);
    tsr_coords origin;
    tsr_strided piece = tsr_array_unfold(form, &view, &origin);
    for (int d = 0; d < form->dims; d++)
        piece.strides.at[d] *= view.element_size;
    return Py_BuildValue("NiNNN", PyLong_FromVoidPtr(piece.data), piece.dtype,
                         tuple_of(piece.shape.at, form->dims),
                         tuple_of(piece.strides.at, form->dims), tuple_of(origin.at, form->dims));
}

/* The launch's arguments are a form for each access, and then bytes for the Python function. That
 * returns None, or the text of a failure. */
static tsr_status run_python(tsr_call *call) {
    const tsr_array_form *forms = tsr_call_args(call);
    int count = tsr_call_access_count(call);
    size_t size = tsr_call_args_size(call) - (size_t)count * sizeof *forms;
    tsr_coords point = tsr_call_point(call);

    PyGILState_STATE state = task_begin();
    PyObject *pieces = PyTuple_New(count);
    for (int a = 0; pieces && a < count; a++) {
        PyObject *piece = describe_piece(call, a, &forms[a]);
        if (!piece || PyTuple_SetItem(pieces, a, piece)) Py_CLEAR(pieces);
    }
    PyObject *result = PyObject_CallFunction(tsr_call_user(call), "Ny#N", pieces,
                                             size ? (char *)&forms[count] : "", (Py_ssize_t)size,
                                             tuple_of(point.at, point.count));
    tsr_status status = TSR_OK;
    if (result != Py_None) {
        const char *text = result ? PyBytes_AsString(result) : NULL;
        if (!text) PyErr_WriteUnraisable(tsr_call_user(call));
        status = tsr_call_fail(call, "%s", text ?: "Python could not call its function");
    }
    Py_XDECREF(result);
    task_end(state);
    return status;
}

static PyObject *python_task(PyObject *module, PyObject *args) {
    const char *name;
    PyObject *function;
    int count, effects;
    if (!PyArg_ParseTuple(args, "sOip", &name, &function, &count, &effects)) return NULL;
    if (count > TSR_MAX_ACCESSES)
        return PyErr_Format(PyExc_TypeError, "a task takes up to %d tensors", TSR_MAX_ACCESSES);
    tsr_layout layouts[TSR_MAX_ACCESSES];
    for (int a = 0; a < count; a++)
        layouts[a] = (tsr_layout){.access = a, .orders = TSR_STRIDED};
    struct entry entry;
    Py_INCREF(function);
    tsr_task *task = NULL;
    bool is_made = enter(&entry);
    if (is_made) {
        tsr_variant cpu = {.name = "cpu", .cpu = run_python, .layouts = TSR_ARRAY(layouts, count)};
        tsr_task_desc desc = {
            HEADER(desc, entry.site), .name = name,     .variants = TSR_ARRAY(&cpu, 1),
            .effects = effects,       .user = function, .on_destroy = release_object,
            .never_inline = true};
        task = (tsr_task_create)(entry.rt, &desc);
        is_made = leave(&entry);
    }
    if (!task) Py_DECREF(function);
    return with_effects(is_made ? task_wrap(entry.rt, task) : NULL, effects);
}

static int to_address(PyObject *number, void *address) {
    *(void **)address = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

/* The addresses are of two tsr_task_fn, and of a function that makes the task itself. */
static PyObject *library_task(PyObject *module, PyObject *args) {
    tsr_task_desc desc = {.header.size = sizeof desc};
    void *cpu, *cuda, *maker;
    int effects;
    struct entry entry;
    if (!PyArg_ParseTuple(args, "sO&O&O&p", &desc.name, to_address, &cpu, to_address, &cuda,
                          to_address, &maker, &effects) ||
        !enter(&entry))
        return NULL;
    desc.header.site = entry.site;
    desc.cpu = (tsr_task_fn)cpu;
    desc.cuda = (tsr_task_fn)cuda;
    desc.effects = effects;
    tsr_task *task = maker ? ((tsr_task * (*)(tsr_runtime *, tsr_site)) maker)(entry.rt, entry.site)
                           : (tsr_task_create)(entry.rt, &desc);
    if (!leave(&entry)) return NULL;
    if (!task) return PyErr_Format(PyExc_RuntimeError, "the library made no task %s", desc.name);
    return with_effects((maker ? task_borrow : task_wrap)(entry.rt, task), effects);
}

/* ---- Bindings ---- */

typedef struct {
    PyObject_HEAD PyObject *bindings; /* by the key of their arguments */
} Launchable;

static PyObject *name_bind, *name_resolve;

static Tensor *tensor_of(PyObject *argument) {
    if (Py_IS_TYPE(argument, parts_type)) return ((Parts *)argument)->tensor;
    return is_tensor(argument) ? (Tensor *)argument : NULL;
}

/* The key has each tensor's type and shapes, and each other argument's class. */
static PyObject *key_of(PyObject *args, Py_ssize_t count) {
    int64_t words[MOST_ARGUMENTS * KEY_WORDS], *end = words;
    for (Py_ssize_t n = 0; n < count; n++) {
        PyObject *argument = PyTuple_GetItem(args, n);
        const Tensor *tensor = tensor_of(argument);
        *end++ = (intptr_t)Py_TYPE(argument);
        if (!tensor) continue;
        const tsr_coords *shape = &tensor->info->shape;
        tsr_array_layout layout = {0};
        if (shape->count > TSR_MAX_DIMS && !find_layout((PyObject *)tensor, true, &layout, NULL))
            return NULL;
        *end++ =
            shape->count | (int64_t)layout.form.folded << 8 | (int64_t)tensor->info->dtype << 16;
        for (int d = 0; d < shape->count; d++) {
            *end++ = shape->at[d];
            if ((PyObject *)tensor == argument) continue;
            *end++ = ((Parts *)argument)->shape.at[d];
            *end++ = ((Parts *)argument)->halo.at[d];
        }
    }
    return PyBytes_FromStringAndSize((char *)words, (char *)end - (char *)words);
}

/* Returns a binding, or else a list of the arguments to launch with. */
static PyObject *make_binding(PyObject *self, PyObject *args, Py_ssize_t count) {
    PyObject *binding = PyObject_CallMethodObjArgs(self, name_bind, args, NULL);
    if (binding && PyList_Check(binding)) return binding;
    PyObject *task, *pack, *guards;
    const char *codes, *more;
    Py_ssize_t code_count, more_size;
    if (binding && PyArg_Parse(binding, "(O!y#y#OO!)", task_type, &task, &codes, &code_count, &more,
                               &more_size, &pack, &PyTuple_Type, &guards)) {
        if (PyTuple_Check(binding) && code_count == count &&
            (size_t)more_size <= (MOST_WORDS - MOST_ARGUMENTS) * sizeof(int64_t))
            return binding;
        PyErr_SetString(PyExc_TypeError, "the binding does not match its arguments");
    }
    Py_XDECREF(binding);
    return NULL;
}

static PyObject *find_binding(Launchable *self, PyObject *args, Py_ssize_t count) {
    if (!self->bindings && !(self->bindings = PyDict_New())) return NULL;
    PyObject *key = key_of(args, count);
    if (!key) return NULL;
    PyObject *binding = Py_XNewRef(PyDict_GetItem(self->bindings, key));
    if (binding && !is_current(((Task *)PyTuple_GetItem(binding, 0))->rt)) Py_CLEAR(binding);
    if (binding && !guards_hold(PyTuple_GetItem(binding, 4))) Py_CLEAR(binding);
    if (!binding && (binding = make_binding((PyObject *)self, args, count)) &&
        !PyList_Check(binding)) {
        if (PyDict_Size(self->bindings) >= MOST_BINDINGS) PyDict_Clear(self->bindings);
        if (PyDict_SetItem(self->bindings, key, binding)) Py_CLEAR(binding);
    }
    Py_DECREF(key);
    return binding;
}

/* ---- Launches ---- */

struct arguments {
    tsr_array_access accesses[MOST_ARGUMENTS];
    union {
        int64_t integer;
        double real;
    } words[MOST_WORDS];
    size_t access_count, word_count;
};

static bool add_argument(struct arguments *all, PyObject *argument, char code) {
    if (code == 'o') return true;
    if (code == 'd') {
        double real = all->words[all->word_count++].real = PyFloat_AsDouble(argument);
        return real != -1 || !PyErr_Occurred();
    }
    if (code == 'i' || code == 'b') {
        int64_t integer = code == 'i' ? PyLong_AsLongLong(argument) : PyObject_IsTrue(argument);
        all->words[all->word_count++].integer = integer;
        return integer != -1 || !PyErr_Occurred();
    }
    tsr_array_access *access = &all->accesses[all->access_count++];
    *access = (tsr_array_access){NULL, (tsr_privilege)(code & 7), .op = (tsr_op)(code >> 3)};
    if (!Py_IS_TYPE(argument, parts_type)) return to_array(argument, &access->array);
    const Parts *parts = (Parts *)argument;
    access->parts = parts->axes;
    access->halo = parts->halo;
    access->periodic = parts->periodic;
    return to_array((PyObject *)parts->tensor, &access->array);
}

static bool launch_bound(PyObject *binding, PyObject *args, Py_ssize_t count,
                         tsr_array_launch_desc *desc) {
    Task *task = (Task *)PyTuple_GetItem(binding, 0);
    if (task->has_effects && tsr_is_tracing())
        return PyErr_Format(PyExc_TypeError,
                            "a task with effects cannot be launched in a traced function");
    struct arguments all;
    all.access_count = all.word_count = 0;
    const char *codes = PyBytes_AsString(PyTuple_GetItem(binding, 1));
    for (Py_ssize_t n = 0; n < count; n++)
        if (!add_argument(&all, PyTuple_GetItem(args, n), codes[n])) return false;

    PyObject *pack = PyTuple_GetItem(binding, 3);
    PyObject *more =
        pack == Py_None ? Py_NewRef(PyTuple_GetItem(binding, 2)) : PyObject_Call(pack, args, NULL);
    char *bytes;
    Py_ssize_t size;
    struct entry entry;
    bool is_good = more && !PyBytes_AsStringAndSize(more, &bytes, &size) && enter(&entry);
    if (is_good) {
        tsr_value value = {bytes, (size_t)size, 0};
        if (pack == Py_None) {
            memcpy(&all.words[all.word_count], bytes, value.size);
            value = (tsr_value){all.words, all.word_count * sizeof *all.words + value.size, 0};
        }
        desc->header = (tsr_header){sizeof *desc, entry.site};
        desc->task = task->task;
        desc->on_record = retain_object;
        desc->on_forget = release_object;
        desc->user = task;
        if (value.size) desc->args = tsr_unpadded(value);
        desc->access = TSR_ARRAY(all.accesses, all.access_count);
        (tsr_array_launch)(entry.rt, desc);
        is_good = leave(&entry);
    }
    Py_XDECREF(more);
    return is_good;
}

static PyTypeObject *launchable_type;

static PyObject *launch(PyObject *self, PyObject *args, PyObject *keywords,
                        tsr_array_launch_desc *desc) {
    if (keywords && PyDict_Size(keywords)) {
        PyObject *resolved = PyObject_CallMethodObjArgs(self, name_resolve, args, keywords, NULL);
        bool is_good = resolved && PyArg_Parse(resolved, "(O!O!)", launchable_type, &self,
                                               &PyTuple_Type, &args);
        PyObject *result = is_good ? launch(self, args, NULL, desc) : NULL;
        Py_XDECREF(resolved);
        return result;
    }
    Py_ssize_t count = PyTuple_Size(args);
    if (count > MOST_ARGUMENTS)
        return PyErr_Format(PyExc_TypeError, "a launch takes up to %d arguments", MOST_ARGUMENTS);
    PyObject *binding = find_binding((Launchable *)self, args, count);
    if (binding && PyList_Check(binding)) {
        PyObject *converted = PyList_AsTuple(binding);
        PyObject *result = converted ? launch(self, converted, NULL, desc) : NULL;
        Py_XDECREF(converted);
        Py_DECREF(binding);
        return result;
    }
    bool is_good = binding && launch_bound(binding, args, count, desc);
    Py_XDECREF(binding);
    return is_good ? Py_NewRef(Py_None) : NULL;
}

static PyObject *launchable_call(PyObject *self, PyObject *args, PyObject *keywords) {
    return launch(self, args, keywords, &(tsr_array_launch_desc){0});
}

static PyObject *index_launch(PyObject *module, PyObject *all, PyObject *keywords) {
    PyObject *self;
    tsr_array_launch_desc desc = {0};
    PyObject *first = PyTuple_GetSlice(all, 0, 3), *args = PyTuple_GetSlice(all, 3, PY_SSIZE_T_MAX);
    PyObject *result = NULL;
    if (first && args &&
        PyArg_ParseTuple(first, "O!zO&", launchable_type, &self, &desc.axes, to_mesh, &desc.mesh))
        result = launch(self, args, keywords, &desc);
    Py_XDECREF(first);
    Py_XDECREF(args);
    return result;
}

static int launchable_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((Launchable *)self)->bindings);
    return 0;
}

static void launchable_dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Launchable *)self)->bindings);
    free_object(self);
}

int launch_add(PyObject *module) {
    static PyMethodDef functions[] = {
        {"python_task", python_task, METH_VARARGS, NULL},
        {"library_task", library_task, METH_VARARGS, NULL},
        {"index_launch", METHOD(index_launch), METH_VARARGS | METH_KEYWORDS, NULL},
        {0}};
    static PyType_Slot task_slots[] = {{Py_tp_dealloc, task_dealloc}, {0}};
    static PyType_Spec task = {"tessera._core.Task", sizeof(Task), 0,
                               Py_TPFLAGS_DISALLOW_INSTANTIATION, task_slots};
    static PyType_Slot slots[] = {{Py_tp_new, PyType_GenericNew},
                                  {Py_tp_call, launchable_call},
                                  {Py_tp_traverse, launchable_traverse},
                                  {Py_tp_dealloc, launchable_dealloc},
                                  {0}};
    static PyType_Spec launchable = {"tessera._core.Launchable", sizeof(Launchable), 0,
                                     Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};
    return !(name_bind = PyUnicode_InternFromString("_bind")) ||
           !(name_resolve = PyUnicode_InternFromString("_resolve")) ||
           !(task_type = add_type(module, &task)) ||
           !(launchable_type = add_type(module, &launchable)) ||
           PyModule_AddFunctions(module, functions);
}
