/* A mapper whose callbacks are the three functions of python/tessera/_mapper.py. Each function
 * returns None to keep the default. If it raises, the default is kept too, and the call that asked
 * raises the exception. */
#include "module.h"

static PyObject *place_function, *collective_function, *variant_function;
static tsr_mapper mapper = TSR_MAPPER_INIT(.name = NULL);

/* Calls `function` with `args`, which it takes over, and parses any answer by `format`. */
static void ask(PyObject *function, PyObject *args, const char *format, ...) {
    PyObject *answer = args ? PyObject_CallObject(function, args) : NULL;
    if (answer && answer != Py_None) {
        va_list results;
        va_start(results, format);
        PyArg_VaParse(answer, format, results);
        va_end(results);
    }
    if (PyErr_Occurred()) defer_exception();
    Py_XDECREF(answer);
    Py_XDECREF(args);
}

static PyObject *names_of(const char *const *names, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int n = 0; tuple && n < count; n++) {
        PyObject *name = PyUnicode_FromString(names[n]);
        if (!name || PyTuple_SetItem(tuple, n, name)) Py_CLEAR(tuple);
    }
    return tuple;
}

static tsr_home place_piece(void *state, const tsr_place_query *query) {
    const tsr_launch_info *launch = query->launch;
    const tsr_access_info *region = launch->accesses[0];
    const tsr_machine *machine = query->machine;
    tsr_home home = {TSR_SCOPE_RANK, query->default_rank};
    PyGILState_STATE gil = PyGILState_Ensure();
    ask(place_function,
        Py_BuildValue("(siLI)(NNNi)(iii)", region->region_name, region->dtype,
                      (long long)region->bytes, region->split_axes,
                      names_of(launch->axis_names, launch->grid.count),
                      tuple_of(launch->grid.at, launch->grid.count),
                      tuple_of(query->point.at, query->point.count), launch->mesh_ranks != NULL,
                      machine->rank_count, machine->host_count,
                      machine->ranks[0]->gpu ? machine->clique_count : 0),
        "ii", &home.scope, &home.number);
    PyGILState_Release(gil);
    return home;
}

static void choose_collective(void *state, const tsr_collective_query *query,
                              tsr_collective_choice *choice) {
    tsr_algorithm wanted = choice->algorithm;
    PyGILState_STATE gil = PyGILState_Ensure();
    ask(collective_function, Py_BuildValue("iL", query->kind, (long long)query->bytes), "i",
        &wanted);
    PyGILState_Release(gil);
    if (query->on_gpu || (wanted != TSR_ALGORITHM_NCCL && wanted != TSR_ALGORITHM_NVLS))
        choice->algorithm = wanted;
    else
        choice->note = "the mapper chose an algorithm of NCCL's, but this data does not travel "
                       "between GPUs, so the default is used";
}

static int choose_variant(void *state, const tsr_variant_query *query) {
    const char *names[TSR_MAX_VARIANTS];
    unsigned long long usable = 0;
    for (int v = 0; v < query->variant_count; v++) {
        names[v] = query->variants[v]->name;
        usable |= (unsigned long long)query->variants[v]->usable << v;
    }
    int wanted = query->default_variant;
    PyGILState_STATE gil = PyGILState_Ensure();
    ask(variant_function,
        Py_BuildValue("sNKi", query->task_name, names_of(names, query->variant_count), usable,
                      query->machine->ranks[query->rank]->gpu_arch),
        "i", &wanted);
    PyGILState_Release(gil);
    return wanted;
}

const tsr_mapper *mapper_in_use(void) {
    return mapper.name ? &mapper : NULL;
}

/* The arguments are kept for the rest of the process. */
static PyObject *set_mapper(PyObject *module, PyObject *args) {
    if (runtime_has_started())
        return PyErr_Format(PyExc_RuntimeError,
                            "set_mapper must come before the runtime starts, which it does at the "
                            "first use of a tensor, a mesh or the rank");
    if (!PyArg_ParseTuple(Py_NewRef(args), "sOOO", &mapper.name, &place_function,
                          &collective_function, &variant_function))
        return NULL;
    mapper.place_piece = place_function == Py_None ? NULL : place_piece;
    mapper.choose_collective = collective_function == Py_None ? NULL : choose_collective;
    mapper.choose_variant = variant_function == Py_None ? NULL : choose_variant;
    Py_RETURN_NONE;
}

int mapper_add(PyObject *module) {
    static PyMethodDef functions[] = {{"set_mapper", set_mapper, METH_VARARGS, NULL}, {0}};
    return PyModule_AddFunctions(module, functions);
}
