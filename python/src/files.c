/* Saving, checkpointing and restoring tensors, and listing files. */
#include "module.h"

typedef tsr_status file_call(tsr_runtime *rt, const tsr_array_file_desc *desc);

/* Takes a path, a tuple of (name, tensor) and a tuple of (key, value). */
static PyObject *move_tensors(PyObject *args, file_call *call, bool *found) {
    tsr_array_file_desc desc = {.found = found};
    PyObject *tensors, *metadata;
    if (!PyArg_ParseTuple(args, "yO!O!", &desc.path, &PyTuple_Type, &tensors, &PyTuple_Type,
                          &metadata))
        return NULL;
    Py_ssize_t array_count = PyTuple_Size(tensors), pair_count = PyTuple_Size(metadata);
    tsr_named_array *arrays = PyMem_Calloc((size_t)array_count, sizeof *arrays);
    tsr_metadata *pairs = PyMem_Calloc((size_t)pair_count, sizeof *pairs);
    bool is_good = (arrays && pairs) || PyErr_NoMemory();
    for (Py_ssize_t n = 0; is_good && n < array_count; n++)
        is_good = PyArg_ParseTuple(PyTuple_GetItem(tensors, n), "zO&", &arrays[n].name, to_array,
                                   &arrays[n].array);
    for (Py_ssize_t n = 0; is_good && n < pair_count; n++)
        is_good =
            PyArg_ParseTuple(PyTuple_GetItem(metadata, n), "ss", &pairs[n].key, &pairs[n].value);
    struct entry entry;
    is_good = is_good && enter(&entry);
    if (is_good) {
        desc.header = (tsr_header){sizeof desc, entry.site};
        desc.arrays = TSR_ARRAY(arrays, array_count);
        if (pair_count) desc.metadata = TSR_ARRAY(pairs, pair_count);
        call(entry.rt, &desc);
        is_good = leave(&entry);
    }
    PyMem_Free(arrays);
    PyMem_Free(pairs);
    return is_good ? PyBool_FromLong(!found || *found) : NULL;
}

static PyObject *save(PyObject *module, PyObject *args) {
    return move_tensors(args, tsr_array_save, NULL);
}

static PyObject *checkpoint(PyObject *module, PyObject *args) {
    return move_tensors(args, tsr_array_checkpoint, NULL);
}

static PyObject *restore(PyObject *module, PyObject *args) {
    return move_tensors(args, tsr_array_restore, &(bool){false});
}

static bool put(PyObject *dict, const char *key, PyObject *value) {
    bool is_put = value && !PyDict_SetItemString(dict, key, value);
    Py_XDECREF(value);
    return is_put;
}

/* Returns a dict of the code of each named tensor's type, and one of the metadata. */
static PyObject *list_file(PyObject *module, PyObject *args) {
    tsr_file_desc desc = {.header.size = sizeof desc, .as_stored = true};
    struct entry entry;
    if (!PyArg_ParseTuple(args, "y", &desc.path) || !enter(&entry)) return NULL;
    desc.header.site = entry.site;
    tsr_file_contents *contents = (tsr_file_list)(entry.rt, &desc);
    PyObject *dicts = leave(&entry) ? Py_BuildValue("{}{}") : NULL;
    for (int64_t n = 0; dicts && n < contents->tensor_count; n++) {
        const tsr_tensor_info *tensor = contents->tensors[n];
        if (tensor->name &&
            !put(PyTuple_GetItem(dicts, 0), tensor->name, PyLong_FromLong(tensor->dtype)))
            Py_CLEAR(dicts);
    }
    for (int64_t n = 0; dicts && n < contents->metadata_count; n++) {
        tsr_metadata pair = contents->metadata[n];
        if (!put(PyTuple_GetItem(dicts, 1), pair.key, PyUnicode_FromString(pair.value)))
            Py_CLEAR(dicts);
    }
    free(contents);
    return dicts;
}

int files_add(PyObject *module) {
    static PyMethodDef functions[] = {{"save", save, METH_VARARGS, NULL},
                                      {"checkpoint", checkpoint, METH_VARARGS, NULL},
                                      {"restore", restore, METH_VARARGS, NULL},
                                      {"list_file", list_file, METH_VARARGS, NULL},
                                      {0}};
    return PyModule_AddFunctions(module, functions);
}
