/* Calling a jit function with no Python frame. python/tessera/_jit.py traces it, and describes
 * the versions that it keeps. python/tessera/_trees.py describes structures. */
#include "module.h"

/* ---- Structures ---- */

enum { NODE_TENSOR, NODE_FLOAT, NODE_ARRAY, NODE_SAME, NODE_EQUAL, NODE_SEQUENCE, NODE_DICT };

static PyObject *name_shape, *name_dtype, *name_miss, *name_wrapped;

static Py_ssize_t number_at(PyObject *node, Py_ssize_t place) {
    return PyLong_AsSsize_t(PyTuple_GetItem(node, place));
}

static bool are_equal(PyObject *x, PyObject *y) {
    return x == y || (Py_IS_TYPE(x, Py_TYPE(y)) && PyObject_RichCompareBool(x, y, Py_EQ) == 1);
}

static bool has_attribute(PyObject *object, PyObject *name, PyObject *wanted) {
    PyObject *value = PyObject_GetAttr(object, name);
    bool has = value && are_equal(value, wanted);
    Py_XDECREF(value);
    return has;
}

static bool matches(PyObject *node, PyObject *object, PyObject **leaves);

static bool children_match(PyObject *node, PyObject *object, PyObject **leaves) {
    PyObject *children = PyTuple_GetItem(node, 2), *key, *value;
    Py_ssize_t count = PyTuple_Size(children);
    if (PyTuple_Check(object) || PyList_Check(object)) {
        PyObject *(*item)(PyObject *, Py_ssize_t) =
            PyTuple_Check(object) ? PyTuple_GetItem : PyList_GetItem;
        if (Py_SIZE(object) != count) return false;
        for (Py_ssize_t c = 0; c < count; c++)
            if (!(value = item(object, c)) || !matches(PyTuple_GetItem(children, c), value, leaves))
                return false;
        return true;
    }
    if (PyDict_Size(object) != count) return false;
    for (Py_ssize_t c = 0, at = 0; c < count; c++)
        if (!PyDict_Next(object, &at, &key, &value) ||
            !are_equal(key, PyTuple_GetItem(PyTuple_GetItem(node, 3), c)) ||
            !matches(PyTuple_GetItem(children, c), value, leaves))
            return false;
    return true;
}

/* Gives `leaves` new references. */
static bool matches(PyObject *node, PyObject *object, PyObject **leaves) {
    Py_ssize_t kind = number_at(node, 0);
    PyObject *second = PyTuple_GetItem(node, 1);
    if (kind == NODE_SAME) return is_same(object, second);
    if (kind == NODE_EQUAL) return are_equal(object, second);
    if (kind >= NODE_SEQUENCE)
        return Py_IS_TYPE(object, (PyTypeObject *)second) && children_match(node, object, leaves);
    if (kind == NODE_TENSOR  ? !is_tensor(object)
        : kind == NODE_FLOAT ? !PyFloat_Check(object)
                             : !Py_IS_TYPE(object, (PyTypeObject *)PyTuple_GetItem(node, 2)) ||
                                   !has_attribute(object, name_shape, PyTuple_GetItem(node, 3)) ||
                                   !has_attribute(object, name_dtype, PyTuple_GetItem(node, 4)))
        return false;
    leaves[PyLong_AsSsize_t(second)] = Py_NewRef(object);
    return true;
}

static PyObject *assemble(PyObject *node, PyObject *leaves) {
    Py_ssize_t kind = number_at(node, 0);
    PyObject *second = PyTuple_GetItem(node, 1);
    if (kind < NODE_SAME) return PySequence_GetItem(leaves, PyLong_AsSsize_t(second));
    if (kind < NODE_SEQUENCE) return Py_NewRef(second);
    PyObject *children = PyTuple_GetItem(node, 2);
    Py_ssize_t count = PyTuple_Size(children);
    PyObject *made = kind == NODE_DICT ? PyObject_CallNoArgs(second) : PyTuple_New(count);
    for (Py_ssize_t c = 0; made && c < count; c++) {
        PyObject *child = assemble(PyTuple_GetItem(children, c), leaves);
        if (!child ||
            (kind == NODE_DICT
                 ? PyObject_SetItem(made, PyTuple_GetItem(PyTuple_GetItem(node, 3), c), child)
                 : PyTuple_SetItem(made, c, Py_NewRef(child))))
            Py_CLEAR(made);
        Py_XDECREF(child);
    }
    if (!made || kind == NODE_DICT || second == (PyObject *)&PyTuple_Type) return made;
    PyObject *other = second == (PyObject *)&PyList_Type ? PySequence_List(made)
                                                         : PyObject_CallObject(second, made);
    Py_DECREF(made);
    return other;
}

static PyObject *unflatten(PyObject *module, PyObject *args) {
    PyObject *node, *leaves;
    return PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &node, &leaves) ? assemble(node, leaves)
                                                                        : NULL;
}

/* ---- Versions ---- */

/* The fields of _jit.Version. */
enum {
    VERSION_FUNCTION,
    VERSION_GRADIENT,
    VERSION_RECOMPUTES,
    VERSION_ARGS,
    VERSION_KEYWORDS,
    VERSION_LEAF_COUNT,
    VERSION_RESULT,
    VERSION_GUARDS,
    VERSION_FLOATS,
    VERSION_SLOTS,
    VERSION_TENSORS
};

#define FIELD(name) PyTuple_GetItem(version, VERSION_##name)

/* The tensors that have taken the places of captured ones. */
struct changes {
    PyObject *now; /* a list like the version's, or NULL if there are none */
    tsr_array **from, **to;
    int count;
};

static bool find_changes(PyObject *version, struct changes *changes) {
    PyObject *slots = FIELD(SLOTS), *tensors = FIELD(TENSORS);
    Py_ssize_t count = PyTuple_Size(slots);
    for (Py_ssize_t s = 0; s < count; s++) {
        PyObject *now = guard_value(PyTuple_GetItem(slots, s)), *old = PyList_GetItem(tensors, s);
        if (now == old || !now || !is_tensor(now)) {
            Py_XDECREF(now);
            if (now == old) continue;
            return false;
        }
        if (!changes->now && (changes->now = PyList_GetSlice(tensors, 0, count)))
            changes->from = new_array_list(2 * count);
        if (!changes->from) {
            Py_DECREF(now);
            return false;
        }
        PyList_SetItem(changes->now, s, now);
        changes->to = changes->from + count;
        if (!to_array(old, &changes->from[changes->count]) ||
            !to_array(now, &changes->to[changes->count++]))
            return false;
    }
    return true;
}

struct attempt {
    const char *stage; /* "" to explain, or another stage; NULL to call */
    tsr_fit fit;
};

static PyObject *leave_with_text(struct entry *entry, char *text) {
    PyObject *string = leave(entry) && text
                           ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace")
                           : NULL;
    free(text);
    return string;
}

/* As tensors_wrap, but it gives the function's own structure. */
static PyObject *wrap_results(tsr_runtime *rt, PyObject *version, tsr_array **results, int count) {
    if (rt && count == 1 && number_at(FIELD(RESULT), 0) == NODE_TENSOR)
        return tensor_wrap(rt, results[0]);
    PyObject *leaves = tensors_wrap(rt, results, count);
    PyObject *result = leaves ? assemble(FIELD(RESULT), leaves) : NULL;
    Py_XDECREF(leaves);
    return result;
}

/* Returns NULL, and raises nothing, if the operands do not fit. */
static PyObject *call_function(PyObject *version, const struct operands *all,
                               struct changes *changes, struct attempt *attempt) {
    const Function *function = (Function *)FIELD(FUNCTION), *gradient = (Function *)FIELD(GRADIENT);
    tsr_array *few[FEW_OPERANDS] = {0};
    tsr_function_call_desc desc = {.header.size = sizeof desc,
                                   .arguments = TSR_ARRAY(all->at, all->count),
                                   .fit = &attempt->fit,
                                   .recompute = FIELD(RECOMPUTES) == Py_True};
    desc.gradient = (PyObject *)gradient == Py_None ? NULL : gradient->function;
    desc.results =
        function->result_count <= FEW_OPERANDS ? few : new_array_list(function->result_count);
    struct entry entry;
    PyObject *result = NULL;
    desc.never_blocks = true;
    if (desc.results && !changes->count && !attempt->stage && idle_runtime() &&
        !(tsr_function_call)(function->function, &desc)) {
        result = wrap_results(function->rt, version, desc.results, function->result_count);
    } else if (desc.results && enter(&entry)) {
        desc.header.site = entry.site;
        desc.never_blocks = false;
        bool is_recaptured =
            !changes->count ||
            (!desc.gradient && tsr_function_recapture(function->function, changes->from,
                                                      changes->to, changes->count));
        if (!is_recaptured) changes->count = 0;
        if (is_recaptured && attempt->stage)
            result = leave_with_text(
                &entry, (tsr_function_explain)(function->function,
                                               *attempt->stage ? attempt->stage : NULL, &desc));
        else if (is_recaptured && !(tsr_function_call)(function->function, &desc) && !attempt->fit)
            result = wrap_results(leave(&entry) ? entry.rt : NULL, version, desc.results,
                                  function->result_count);
        else
            leave(&entry);
        if (changes->count) PyList_SetSlice(FIELD(TENSORS), 0, PY_SSIZE_T_MAX, changes->now);
    }
    if (desc.results != few) PyMem_Free(desc.results);
    return result;
}

static PyObject *call_with_leaves(PyObject *version, PyObject *const *leaves, Py_ssize_t count,
                                  struct attempt *attempt) {
    PyObject *floats = FIELD(FLOATS), *result = NULL;
    Py_ssize_t float_count = PyTuple_Size(floats);
    struct changes changes = {0};
    struct operands all;
    if (!operands_init(&all, count + float_count)) return NULL;
    bool is_good = find_changes(version, &changes);
    for (Py_ssize_t l = 0; is_good && l < count; l++)
        is_good = operands_add(&all, leaves[l]);
    for (Py_ssize_t f = 0; is_good && f < float_count; f++) {
        PyObject *value = guard_value(PyTuple_GetItem(floats, f));
        is_good = value && PyFloat_CheckExact(value) && operands_add(&all, value);
        Py_XDECREF(value);
    }
    if (is_good) result = call_function(version, &all, &changes, attempt);
    Py_XDECREF(changes.now);
    PyMem_Free(changes.from);
    operands_free(&all);
    return result;
}

static PyObject *try_version(PyObject *version, PyObject *args, PyObject *keywords,
                             struct attempt *attempt) {
    Py_ssize_t count = number_at(version, VERSION_LEAF_COUNT);
    PyObject *few[FEW_OPERANDS] = {0}, *result = NULL;
    PyObject **leaves =
        count <= FEW_OPERANDS ? few : PyMem_Calloc((size_t)count, sizeof(PyObject *));
    if (!leaves) return PyErr_NoMemory();
    if (is_current(((Function *)FIELD(FUNCTION))->rt) &&
        children_match(FIELD(ARGS), args, leaves) &&
        (keywords ? children_match(FIELD(KEYWORDS), keywords, leaves)
                  : !PyTuple_Size(PyTuple_GetItem(FIELD(KEYWORDS), 2))) &&
        guards_hold(FIELD(GUARDS)))
        result = call_with_leaves(version, leaves, count, attempt);
    for (Py_ssize_t l = 0; l < count; l++)
        Py_XDECREF(leaves[l]);
    if (leaves != few) PyMem_Free(leaves);
    return result;
}

/* ---- Jit functions ---- */

typedef struct {
    PyObject_HEAD PyObject *versions; /* a list, with the latest to have been used first */
} Versions;

/* A call with aliases that no version can serve runs the plain function, which means the same. */
static PyObject *call_plain(PyObject *self, PyObject *args, PyObject *keywords, const char *stage) {
    if (stage)
        return PyErr_Format(
            PyExc_ValueError,
            "this call assigns to a tensor that it is given twice, so it is not compiled");
    PyObject *function = PyObject_GetAttr(self, name_wrapped);
    PyObject *result = function ? PyObject_Call(function, args, keywords) : NULL;
    Py_XDECREF(function);
    return result;
}

static PyObject *call_new_version(PyObject *self, PyObject *args, PyObject *keywords,
                                  const char *stage, bool has_aliases) {
    PyObject *made = PyObject_CallMethodObjArgs(self, name_miss, args, keywords ?: Py_None,
                                                has_aliases ? Py_True : Py_False, NULL);
    PyObject *version, *list, **leaves = NULL, *result = NULL;
    struct attempt attempt = {stage, made == Py_None ? TSR_FIT_ALIASES : TSR_FIT};
    if (made && made != Py_None &&
        PyArg_ParseTuple(made, "O!O!", &PyTuple_Type, &version, &PyList_Type, &list)) {
        Py_ssize_t count = PyList_Size(list);
        leaves = PyMem_Calloc((size_t)count + 1, sizeof(PyObject *));
        for (Py_ssize_t l = 0; leaves && l < count; l++)
            leaves[l] = PyList_GetItem(list, l);
        result = leaves ? call_with_leaves(version, leaves, count, &attempt) : PyErr_NoMemory();
    }
    PyMem_Free(leaves);
    Py_XDECREF(made);
    if (result || PyErr_Occurred()) return result;
    if (attempt.fit != TSR_FIT_ALIASES)
        return PyErr_Format(PyExc_RuntimeError, "what %R uses changed while it was being traced",
                            self);
    return has_aliases ? call_plain(self, args, keywords, stage)
                       : call_new_version(self, args, keywords, stage, true);
}

static PyObject *attempt_all(PyObject *self, PyObject *args, PyObject *keywords,
                             const char *stage) {
    PyObject *versions = ((Versions *)self)->versions;
    bool has_aliases = false;
    for (Py_ssize_t v = 0; v < PyList_Size(versions); v++) {
        struct attempt attempt = {stage, TSR_FIT};
        PyObject *version = Py_NewRef(PyList_GetItem(versions, v));
        PyObject *result = try_version(version, args, keywords, &attempt);
        if (result && v && v < PyList_Size(versions) && PyList_GetItem(versions, v) == version &&
            (PySequence_DelItem(versions, v) || PyList_Insert(versions, 0, version)))
            Py_CLEAR(result);
        Py_DECREF(version);
        if (result || PyErr_Occurred()) return result;
        has_aliases |= attempt.fit == TSR_FIT_ALIASES;
    }
    return call_new_version(self, args, keywords, stage, has_aliases);
}

static PyObject *versions_call(PyObject *self, PyObject *args, PyObject *keywords) {
    return attempt_all(self, args, keywords, NULL);
}

static PyObject *versions_explain(PyObject *self, PyObject *all) {
    const char *stage;
    PyObject *args, *keywords;
    if (!PyArg_ParseTuple(all, "sO!O!", &stage, &PyTuple_Type, &args, &PyDict_Type, &keywords))
        return NULL;
    return attempt_all(self, args, keywords, stage);
}

static PyObject *versions_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
    Versions *self = (Versions *)PyType_GenericAlloc(type, 0);
    if (self && !(self->versions = PyList_New(0))) Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *versions_list(PyObject *self, void *unused) {
    return Py_NewRef(((Versions *)self)->versions);
}

static int versions_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((Versions *)self)->versions);
    return 0;
}

static void versions_dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(((Versions *)self)->versions);
    free_object(self);
}

int jit_add(PyObject *module) {
    static PyMethodDef functions[] = {{"unflatten", unflatten, METH_VARARGS, NULL}, {0}};
    static PyMethodDef methods[] = {{"_explain", versions_explain, METH_VARARGS, NULL}, {0}};
    static PyGetSetDef properties[] = {{"_versions", .get = versions_list}, {0}};
    static PyType_Slot slots[] = {{Py_tp_new, versions_new},
                                  {Py_tp_call, versions_call},
                                  {Py_tp_methods, methods},
                                  {Py_tp_getset, properties},
                                  {Py_tp_traverse, versions_traverse},
                                  {Py_tp_dealloc, versions_dealloc},
                                  {0}};
    static PyType_Spec spec = {"tessera._core.Versions", sizeof(Versions), 0,
                               Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};
    return !(name_shape = PyUnicode_InternFromString("shape")) ||
           !(name_dtype = PyUnicode_InternFromString("dtype")) ||
           !(name_miss = PyUnicode_InternFromString("_make_version")) ||
           !(name_wrapped = PyUnicode_InternFromString("__wrapped__")) ||
           !add_type(module, &spec) || PyModule_AddFunctions(module, functions);
}
