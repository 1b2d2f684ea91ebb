/* Checks guards, which python/tessera/_guards.py describes. */
#include "module.h"

#include <math.h>

enum { GUARD_ITEM, GUARD_ABSENT, GUARD_ATTRIBUTE, GUARD_LENGTH, GUARD_EQUAL };

/* A property makes a new number each time, and a method is bound anew. */
bool is_same(PyObject *a, PyObject *b) {
    if (a == b || !Py_IS_TYPE(a, Py_TYPE(b))) return a == b;
    if (PyFloat_CheckExact(a)) {
        double x = PyFloat_AsDouble(a), y = PyFloat_AsDouble(b);
        return x == y && !signbit(x) == !signbit(y);
    }
    bool is_comparable = PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyCallable_Check(a);
    return is_comparable && PyObject_RichCompareBool(a, b, Py_EQ) == 1;
}

static long kind_of(PyObject *guard) {
    return PyLong_AsLong(PyTuple_GetItem(guard, 0));
}

static PyObject *look_up(long kind, PyObject *guard) {
    return (kind == GUARD_ITEM ? PyObject_GetItem : PyObject_GetAttr)(PyTuple_GetItem(guard, 1),
                                                                      PyTuple_GetItem(guard, 2));
}

PyObject *guard_value(PyObject *guard) {
    PyObject *value = look_up(kind_of(guard), guard);
    if (!value) PyErr_Clear();
    return value;
}

static bool guard_holds(PyObject *guard) {
    long kind = kind_of(guard);
    PyObject *value = PyTuple_GetItem(guard, 3);
    if (kind == GUARD_ITEM || kind == GUARD_ATTRIBUTE) {
        PyObject *now = look_up(kind, guard);
        bool holds = now && is_same(now, value);
        Py_XDECREF(now);
        return holds;
    }
    PyObject *holder = PyTuple_GetItem(guard, 1);
    if (kind == GUARD_ABSENT) return !PyDict_Contains(holder, PyTuple_GetItem(guard, 2));
    if (kind == GUARD_LENGTH) return PyObject_Size(holder) == PyLong_AsSsize_t(value);
    return PyObject_RichCompareBool(holder, value, Py_EQ) == 1;
}

bool guards_hold(PyObject *guards) {
    Py_ssize_t count = PyTuple_Size(guards), g = 0;
    while (g < count && guard_holds(PyTuple_GetItem(guards, g)))
        g++;
    if (g != count) PyErr_Clear();
    return g == count;
}

static PyObject *check_guards(PyObject *module, PyObject *guards) {
    return PyBool_FromLong(guards_hold(guards));
}

int guards_add(PyObject *module) {
    static PyMethodDef functions[] = {{"guards_hold", check_guards, METH_O, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
