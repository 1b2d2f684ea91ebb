/* Operations on tensors: Python's operators, indexing, and functions by name. */
#include "module.h"

/* ---- Operands ---- */

static bool is_inexact(const tsr_operand *operand) {
    if (!operand->array) return false;
    tsr_dtype dtype = widest_of_kind(tsr_array_describe(operand->array)->dtype);
    return dtype == TSR_F64 || dtype == TSR_COMPLEX128;
}

/* An integer that no integer type holds becomes a real, which only a floating-point tensor takes.
 */
static bool read_integer(struct operands *all, PyObject *object, tsr_operand *operand) {
    int overflow;
    operand->dtype = TSR_I64;
    operand->integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (!overflow) return true;
    operand->dtype = TSR_U64;
    operand->integer = (int64_t)PyLong_AsUnsignedLongLong(object);
    if (!PyErr_Occurred()) return true;
    PyErr_Clear();
    all->has_huge_integer = true;
    operand->dtype = TSR_F64;
    operand->real = PyLong_AsDouble(object);
    return !PyErr_Occurred();
}

bool operands_init(struct operands *all, Py_ssize_t room) {
    all->count = 0;
    all->kept = NULL;
    all->has_huge_integer = false;
    all->at = room <= FEW_OPERANDS ? all->few : PyMem_Calloc((size_t)room, sizeof *all->at);
    return all->at || PyErr_NoMemory();
}

void operands_free(struct operands *all) {
    Py_XDECREF(all->kept);
    if (all->at != all->few) PyMem_Free(all->at);
}

/* Returns a tensor that lasts as long as the operands, or NotImplemented, or NULL. */
static PyObject *converted(struct operands *all, PyObject *object) {
    PyObject *tensor = copy_at_once(object);
    if (!tensor && !PyErr_Occurred())
        tensor = PyObject_CallFunctionObjArgs(package.to_tensor, object, NULL);
    if (tensor && !all->kept) all->kept = PyList_New(0);
    bool is_kept = tensor && all->kept && !PyList_Append(all->kept, tensor);
    Py_XDECREF(tensor);
    return is_kept ? tensor : NULL;
}

/* Returns 1, or 0 having raised, or -1 if the object is no operand. */
static int try_operand(struct operands *all, PyObject *object) {
    tsr_operand *operand = &all->at[all->count++];
    *operand = (tsr_operand){0};
    if (is_tensor(object)) return to_array(object, &operand->array);
    if (PyFloat_CheckExact(object)) {
        *operand = TSR_INPUT(PyFloat_AsDouble(object));
    } else if (PyLong_CheckExact(object)) {
        return read_integer(all, object, operand);
    } else if (PyBool_Check(object)) {
        *operand = (tsr_operand){.dtype = TSR_BOOL, .integer = object == Py_True};
    } else if (PyComplex_CheckExact(object)) {
        *operand = (tsr_operand){.dtype = TSR_COMPLEX128,
                                 .real = PyComplex_RealAsDouble(object),
                                 .imaginary = PyComplex_ImagAsDouble(object)};
    } else {
        PyObject *tensor = converted(all, object);
        return tensor == Py_NotImplemented ? -1 : tensor && to_array(tensor, &operand->array);
    }
    return 1;
}

bool operands_add(struct operands *all, PyObject *object) {
    int outcome = try_operand(all, object);
    if (outcome < 0)
        PyErr_Format(PyExc_TypeError, "expected a tensor, an array or a number, not %R",
                     Py_TYPE(object));
    return outcome > 0;
}

static bool integers_fit(const struct operands *all) {
    bool fit = !all->has_huge_integer;
    for (Py_ssize_t o = 0; o < all->count && !fit; o++)
        fit = is_inexact(&all->at[o]);
    if (!fit) PyErr_SetString(PyExc_OverflowError, "the integer does not fit in 64 bits");
    return fit;
}

/* ---- Applying an operation ---- */

/* `out` is the tensor of `desc->out`, or NULL. */
static PyObject *run(tsr_array_op_desc *desc, const struct operands *all, PyObject *out) {
    if (!integers_fit(all)) return NULL;
    tsr_array *results[TSR_MAX_RESULTS + 1];
    desc->header.size = sizeof *desc;
    desc->operands = TSR_ARRAY(all->at, all->count);
    desc->more = results + 1;
    desc->never_blocks = true;
    struct entry entry = {.rt = idle_runtime()};
    results[0] = entry.rt ? (tsr_array_op)(entry.rt, desc) : NULL;
    bool is_good = results[0] || enter(&entry);
    if (!results[0] && is_good) {
        desc->header.site = entry.site;
        desc->never_blocks = false;
        results[0] = (tsr_array_op)(entry.rt, desc);
        is_good = leave(&entry);
    }
    desc->more = NULL;
    if (out) return is_good ? Py_NewRef(out) : NULL;
    int count = results[0] ? 1 : 0;
    while (count && results[count])
        count++;
    if (is_good && count == 1) return tensor_wrap(entry.rt, results[0]);
    return tensors_wrap(is_good ? entry.rt : NULL, results, count);
}

/* y is NULL for an operator of one operand. */
static PyObject *operate(const char *name, PyObject *x, PyObject *y, bool in_place) {
    struct operands all;
    operands_init(&all, 2);
    int outcome = try_operand(&all, x);
    if (outcome > 0 && y) outcome = try_operand(&all, y);
    PyObject *result = outcome < 0 ? Py_NewRef(Py_NotImplemented) : NULL;
    if (outcome > 0) {
        in_place = in_place && !((Tensor *)x)->info->is_scalar;
        tsr_array_op_desc desc = {.name = name, .out = in_place ? all.at[0].array : NULL};
        result = run(&desc, &all, in_place ? x : NULL);
    }
    operands_free(&all);
    return result;
}

// clang-format off
#define BINARY_OPERATORS(X)                                                                        \
    X(add, add) X(subtract, subtract) X(multiply, multiply) X(true_divide, divide)                 \
    X(floor_divide, floor_divide) X(remainder, remainder) X(matrix_multiply, matmul)               \
    X(and, bitwise_and) X(or, bitwise_or) X(xor, bitwise_xor) X(lshift, bitwise_left_shift)        \
    X(rshift, bitwise_right_shift)
#define UNARY_OPERATORS(X)                                                                         \
    X(negative, negative) X(positive, positive) X(absolute, abs) X(invert, bitwise_invert)

#define DEFINE_BINARY(slot, name)                                                                  \
    static PyObject *plain_##slot(PyObject *x, PyObject *y) { return operate(#name, x, y, false); } \
    static PyObject *in_place_##slot(PyObject *x, PyObject *y) { return operate(#name, x, y, true); }
#define DEFINE_UNARY(slot, name)                                                                   \
    static PyObject *plain_##slot(PyObject *x) { return operate(#name, x, NULL, false); }
BINARY_OPERATORS(DEFINE_BINARY)
UNARY_OPERATORS(DEFINE_UNARY)
// clang-format on

static PyObject *plain_power(PyObject *x, PyObject *y, PyObject *modulus) {
    return modulus == Py_None ? operate("pow", x, y, false) : Py_NewRef(Py_NotImplemented);
}

static PyObject *in_place_power(PyObject *x, PyObject *y, PyObject *modulus) {
    return operate("pow", x, y, true);
}

static PyObject *plain_divmod(PyObject *x, PyObject *y) {
    PyObject *quotient = plain_floor_divide(x, y);
    if (!quotient || quotient == Py_NotImplemented) return quotient;
    return Py_BuildValue("NN", quotient, plain_remainder(x, y));
}

PyObject *tensor_transposed(PyObject *self, void *unused) {
    return operate("permute_dims", self, NULL, false);
}

static PyObject *compare(PyObject *x, PyObject *y, int relation) {
    static const char *const names[] = {
        [Py_LT] = "less",      [Py_LE] = "less_equal", [Py_EQ] = "equal",
        [Py_NE] = "not_equal", [Py_GT] = "greater",    [Py_GE] = "greater_equal"};
    return operate(names[relation], x, y, false);
}

/* ---- Functions by name ---- */

enum { MOST_OPTIONS = 16 };

static bool is_sequence(PyObject *object) {
    if (is_tensor(object)) return ((Tensor *)object)->info->shape.count > 0;
    return PyTuple_Check(object) || !PyIndex_Check(object) ||
           PyObject_HasAttrString(object, "__len__");
}

static bool read_integers(PyObject *object, tsr_coords *coords) {
    if (PyAnySet_Check(object))
        return PyErr_Format(PyExc_TypeError, "a shape or a list of axes cannot be a set, whose "
                                             "order differs between ranks; use a tuple");
    if (!PyLong_Check(object) && is_sequence(object)) return to_coords(object, coords);
    *coords = (tsr_coords){1, {PyLong_AsLongLong(object)}};
    return !PyErr_Occurred();
}

static bool read_option(PyObject *value, tsr_option *option) {
    if (PyUnicode_Check(value)) return (option->text = PyUnicode_AsUTF8AndSize(value, NULL));
    if (PyTuple_Check(value) || PyList_Check(value)) return to_coords(value, &option->integers);
    option->real = PyFloat_AsDouble(value);
    if (PyErr_Occurred() || is_tensor(value) || !PyIndex_Check(value)) {
        option->integer = option->real != 0;
        return !PyErr_Occurred();
    }
    option->integer = PyLong_AsLongLong(value);
    option->integers = TSR_SHAPE(option->integer);
    return !PyErr_Occurred();
}

static bool read_dtype(PyObject *value, tsr_dtype *dtype) {
    for (Py_ssize_t code = 1; code < PyList_Size(package.dtypes); code++)
        if (PyList_GetItem(package.dtypes, code) == value && (*dtype = (tsr_dtype)code))
            return true;
    PyObject *known = PyObject_CallFunctionObjArgs(package.dtype_of, value, NULL);
    bool is_read = known && read_dtype(known, dtype);
    Py_XDECREF(known);
    return is_read;
}

static bool read_keyword(tsr_array_op_desc *desc, const char *name, PyObject *value,
                         PyObject **out) {
    if (!strcmp(name, "axis") || !strcmp(name, "axes")) {
        if (!read_integers(value, &desc->axes)) return false;
        if (!desc->axes.count) desc->axes = TSR_NO_AXES;
        return true;
    }
    if (!strcmp(name, "keepdims"))
        return (desc->keepdims = PyObject_IsTrue(value) > 0) || !PyErr_Occurred();
    if (!strcmp(name, "dtype")) return read_dtype(value, &desc->dtype);
    if (!strcmp(name, "shape")) return read_integers(value, &desc->shape);
    if (!strcmp(name, "out")) return to_array(*out = value, &desc->out);
    if (desc->options.count == MOST_OPTIONS)
        return PyErr_Format(PyExc_TypeError, "%s is given too many keywords", desc->name);
    tsr_option *option = (tsr_option *)desc->options.items + desc->options.count++;
    *option = (tsr_option){.name = name};
    return read_option(value, option);
}

/* An operator on traced floats gives a float, but a function gives a scalar with a type. It takes
 * over the reference. */
static PyObject *with_type(PyObject *number) {
    struct operands all;
    operands_init(&all, 1);
    tsr_array_op_desc desc = {.name = "astype", .dtype = ((Tensor *)number)->info->dtype};
    PyObject *result = operands_add(&all, number) ? run(&desc, &all, NULL) : NULL;
    operands_free(&all);
    Py_DECREF(number);
    return result;
}

static PyObject *apply_named(PyObject *name, PyObject *const *args, Py_ssize_t count,
                             PyObject *keywords) {
    tsr_option options[MOST_OPTIONS];
    tsr_array_op_desc desc = {.name = PyUnicode_AsUTF8AndSize(name, NULL),
                              .options = {options, 0, sizeof *options}};
    PyObject *out = NULL;
    if (!desc.name) return NULL;
    for (Py_ssize_t k = 0; keywords && k < PyTuple_Size(keywords); k++) {
        const char *keyword = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(keywords, k), NULL);
        PyObject *value = args[count + k];
        if (!keyword || (value != Py_None && !read_keyword(&desc, keyword, value, &out)))
            return NULL;
    }
    struct operands all;
    if (!operands_init(&all, count)) return NULL;
    bool is_good = true;
    for (Py_ssize_t o = 0; is_good && o < count; o++) {
        if (args[o] == Py_None)
            all.at[all.count++] = (tsr_operand){0};
        else
            is_good = operands_add(&all, args[o]);
    }
    PyObject *result = is_good ? run(&desc, &all, out) : NULL;
    operands_free(&all);
    return result && is_tensor(result) && ((Tensor *)result)->info->is_number ? with_type(result)
                                                                              : result;
}

static PyObject *apply(PyObject *module, PyObject *const *args, Py_ssize_t count,
                       PyObject *keywords) {
    if (!count) return PyErr_Format(PyExc_TypeError, "apply needs the name of an operation");
    return apply_named(args[0], args + 1, count - 1, keywords);
}

static PyObject *call_fallback(PyObject *fallback, PyObject *const *args, Py_ssize_t count,
                               PyObject *keywords) {
    PyObject *tuple = PyTuple_New(count), *dict = PyDict_New();
    bool is_good = tuple && dict;
    for (Py_ssize_t a = 0; is_good && a < count; a++)
        PyTuple_SetItem(tuple, a, Py_NewRef(args[a]));
    for (Py_ssize_t k = 0; is_good && keywords && k < PyTuple_Size(keywords); k++)
        is_good = !PyDict_SetItem(dict, PyTuple_GetItem(keywords, k), args[count + k]);
    PyObject *result = is_good ? PyObject_Call(fallback, tuple, dict) : NULL;
    Py_XDECREF(tuple);
    Py_XDECREF(dict);
    return result;
}

/* A built-in function's `self` is a module, so that it prints and pickles as a plain function. */
struct operation {
    PyMethodDef definition;
    PyObject *name, *fallback, *doc;
};

static PyObject *call_operation(PyObject *self, PyObject *const *args, Py_ssize_t count,
                                PyObject *keywords) {
    const struct operation *operation = PyModule_GetState(self);
    bool applies = operation->fallback == Py_None;
    for (Py_ssize_t a = 0; !applies && a < count; a++)
        applies = is_tensor(args[a]);
    return applies ? apply_named(operation->name, args, count, keywords)
                   : call_fallback(operation->fallback, args, count, keywords);
}

/* The function lasts as long as the process. */
static PyObject *make_operation(PyObject *module, PyObject *args, PyObject *keywords) {
    static PyModuleDef holder = {PyModuleDef_HEAD_INIT, "tessera",
                                 .m_size = sizeof(struct operation)};
    static const char *const names[] = {"name", "doc", "fallback", NULL};
    PyObject *name, *doc, *fallback = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "UU|O", (char **)names, &name, &doc,
                                     &fallback))
        return NULL;
    PyObject *self = PyModule_Create(&holder),
             *package_name = self ? PyModule_GetNameObject(self) : NULL;
    if (!package_name) return NULL;
    struct operation *operation = PyModule_GetState(self);
    *operation =
        (struct operation){{PyUnicode_AsUTF8AndSize(name, NULL), METHOD(call_operation),
                            METH_FASTCALL | METH_KEYWORDS, PyUnicode_AsUTF8AndSize(doc, NULL)},
                           Py_NewRef(name),
                           Py_NewRef(fallback),
                           Py_NewRef(doc)};
    return PyErr_Occurred() ? NULL : PyCFunction_NewEx(&operation->definition, self, package_name);
}

/* ---- Indexing ---- */

enum { MOST_SUBSCRIPTS = 3 * TSR_MAX_AXES };

static bool read_subscript(struct operands *all, PyObject *key, tsr_subscript *subscript) {
    if (PySlice_Check(key)) {
        Py_ssize_t start, stop, step;
        if (PySlice_Unpack(key, &start, &stop, &step)) return false;
        *subscript = (tsr_subscript)TSR_SLICE(start, stop, step);
    } else if (key == Py_None) {
        *subscript = (tsr_subscript)TSR_NEW_AXIS;
    } else if (key == Py_Ellipsis) {
        *subscript = (tsr_subscript)TSR_ELLIPSIS;
    } else if (PyLong_CheckExact(key) ||
               (!is_tensor(key) && !PyBool_Check(key) && !is_sequence(key) &&
                !PyObject_TypeCheck(key, (PyTypeObject *)package.numpy_bool))) {
        *subscript = (tsr_subscript)TSR_PICK(PyNumber_AsSsize_t(key, PyExc_IndexError));
        return subscript->start != -1 || !PyErr_Occurred();
    } else {
        *subscript = (tsr_subscript)TSR_TAKE(NULL);
        PyObject *tensor = is_tensor(key) ? key : converted(all, key);
        if (tensor != Py_NotImplemented) return tensor && to_array(tensor, &subscript->array);
        return PyErr_Format(PyExc_IndexError,
                            "an index is an integer, a slice, an ellipsis, None, "
                            "or an array of integers or bools, and not %R",
                            Py_TYPE(key));
    }
    return true;
}

static bool read_subscripts(struct operands *all, PyObject *key, tsr_subscript *subscripts,
                            tsr_list *list) {
    Py_ssize_t count = PyTuple_Check(key) ? PyTuple_Size(key) : 1;
    if (count > MOST_SUBSCRIPTS)
        return PyErr_Format(PyExc_IndexError, "there are too many subscripts");
    *list = TSR_ARRAY(subscripts, count);
    for (Py_ssize_t s = 0; s < count; s++)
        if (!read_subscript(all, PyTuple_Check(key) ? PyTuple_GetItem(key, s) : key,
                            &subscripts[s]))
            return false;
    return true;
}

static PyObject *get_item(PyObject *self, PyObject *key) {
    tsr_subscript subscripts[MOST_SUBSCRIPTS];
    tsr_array_index_desc desc = {.header.size = sizeof desc, .never_blocks = true};
    struct operands all;
    struct entry entry;
    PyObject *result = NULL;
    operands_init(&all, 1);
    bool is_good =
        operands_add(&all, self) && read_subscripts(&all, key, subscripts, &desc.subscripts);
    tsr_array *array = is_good && idle_runtime() ? (tsr_array_get)(all.at[0].array, &desc) : NULL;
    if (array) {
        result = tensor_wrap(((Tensor *)self)->rt, array);
    } else if (is_good && enter(&entry)) {
        desc.header.site = entry.site;
        desc.never_blocks = false;
        result = leave_with_tensor(&entry, (tsr_array_get)(all.at[0].array, &desc));
    }
    operands_free(&all);
    return result;
}

static int set_item(PyObject *self, PyObject *key, PyObject *value) {
    if (!value) {
        PyErr_SetString(PyExc_ValueError, "elements of a tensor cannot be deleted");
        return -1;
    }
    tsr_subscript subscripts[MOST_SUBSCRIPTS];
    tsr_array_index_desc desc = {.header.size = sizeof desc, .never_blocks = true};
    struct operands all;
    struct entry entry;
    operands_init(&all, 2);
    bool is_good = operands_add(&all, self) && operands_add(&all, value) && integers_fit(&all) &&
                   read_subscripts(&all, key, subscripts, &desc.subscripts);
    if (is_good) desc.value = all.at[1];
    if (is_good && (!idle_runtime() || (tsr_array_set)(all.at[0].array, &desc)) &&
        (is_good = enter(&entry))) {
        desc.header.site = entry.site;
        desc.never_blocks = false;
        (tsr_array_set)(all.at[0].array, &desc);
        is_good = leave(&entry);
    }
    operands_free(&all);
    return is_good ? 0 : -1;
}

/* ---- The module ---- */

#define BINARY_SLOTS(slot, name)                                                                   \
    {Py_nb_##slot, plain_##slot}, {Py_nb_inplace_##slot, in_place_##slot},
#define UNARY_SLOT(slot, name) {Py_nb_##slot, plain_##slot},

const PyType_Slot operator_slots[] = {BINARY_OPERATORS(BINARY_SLOTS) UNARY_OPERATORS(UNARY_SLOT)
                                          BINARY_SLOTS(power, pow){Py_nb_divmod, plain_divmod},
                                      {Py_tp_richcompare, compare},
                                      {Py_mp_subscript, get_item},
                                      {Py_mp_ass_subscript, set_item},
                                      {0}};

static PyObject *overlap(PyObject *module, PyObject *args) {
    int chunks;
    return PyArg_ParseTuple(args, "i", &chunks) ? PyLong_FromLong(tsr_array_overlap(chunks)) : NULL;
}

int operators_add(PyObject *module) {
    static PyMethodDef functions[] = {
        {"apply", METHOD(apply), METH_FASTCALL | METH_KEYWORDS, NULL},
        {"operation", METHOD(make_operation), METH_VARARGS | METH_KEYWORDS, NULL},
        {"overlap", overlap, METH_VARARGS, NULL},
        {0}};
    return PyModule_AddFunctions(module, functions);
}
