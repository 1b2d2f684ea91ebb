/* The process's runtime: its start and end, calls into it, and its errors. */
#include "module.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum { MESSAGE_SIZE = 4096, SITE_CACHE_SIZE = 256 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* held between enter and leave */
static _Atomic(tsr_runtime *) runtime;
static atomic_bool has_started, has_ended, is_abandoned;
static atomic_int running_tasks;
static long forks;
static int entered; /* threads between enter and leave; the GIL protects it */
static PyObject *task_error, *index_error, *matrix_error, *traced_error;
static tsr_array_error mistake; /* of the call that holds the lock */

/* Tasks may ask for this while the runtime is ending. */
static struct job {
    int rank, rank_count;
    bool has_gpu, is_dry_run;
} job;

static _Thread_local struct {
    bool is_inside;            /* a call into the runtime, or a task */
    PyObject *deferred[3];     /* the type, value and traceback of an exception */
    tsr_status status;         /* of the latest error that was reported on this thread */
    tsr_array_error_kind kind; /* if that was a mistake in a call on tensors */
    char message[MESSAGE_SIZE];
} thread;

/* ---- The user's line ---- */

static PyObject *package_folder, *files, *name_f_back, *name_f_lasti;

/* NULL for the package's own files. */
static const char *user_file(PyObject *code) {
    PyObject *name = PyObject_GetAttrString(code, "co_filename");
    PyObject *kept = name ? PyDict_GetItem(files, name) : NULL;
    if (name && !kept && PyUnicode_Tailmatch(name, package_folder, 0, PY_SSIZE_T_MAX, -1) != 1) {
        kept = PyUnicode_EncodeFSDefault(name);
        if (kept && PyDict_SetItem(files, name, kept)) Py_CLEAR(kept);
    }
    Py_XDECREF(name);
    return kept ? PyBytes_AsString(kept) : NULL;
}

/* Finding a line takes time in proportion to the function's length, so the results are cached. */
static tsr_site site_of(PyFrameObject *frame) {
    static struct cached_site {
        PyObject *code;
        long offset;
        tsr_site site;
    } cache[SITE_CACHE_SIZE];
    PyObject *code = (PyObject *)PyFrame_GetCode(frame);
    PyObject *instruction = PyObject_GetAttr((PyObject *)frame, name_f_lasti);
    long offset = instruction ? PyLong_AsLong(instruction) : -1;
    Py_XDECREF(instruction);
    struct cached_site *cached =
        &cache[((uintptr_t)code / 16 + (uintptr_t)offset / 2) % SITE_CACHE_SIZE];
    if (cached->code != code || cached->offset != offset) {
        tsr_site site = {user_file(code), PyFrame_GetLineNumber(frame)};
        PyObject *replaced = cached->code;
        *cached = (struct cached_site){code, offset, site};
        Py_XDECREF(replaced);
        return site;
    }
    Py_DECREF(code);
    return cached->site;
}

tsr_site user_site(void) {
    tsr_site site = {0};
    PyObject *frame = Py_XNewRef((PyObject *)PyEval_GetFrame());
    while (frame && frame != Py_None && !(site = site_of((PyFrameObject *)frame)).file) {
        PyObject *caller = PyObject_GetAttr(frame, name_f_back);
        Py_DECREF(frame);
        frame = caller;
    }
    Py_XDECREF(frame);
    return site.file ? site : (tsr_site){"the end of the program", 0};
}

/* ---- Errors ---- */

static void on_error(void *user, tsr_status status, const char *message) {
    thread.status = status;
    thread.kind = 0;
    snprintf(thread.message, sizeof thread.message, "%s", message);
    if (status == TSR_ERROR_DIVERGENCE &&
        (strstr(message, "tsr_region_read") || strstr(message, "tsr_all_true")))
        fputs("tessera: reading a large or sharded tensor needs every rank. Write `values = "
              "np.asarray(t)` on all ranks and use `values` on one, or use tessera.print(t).\n",
              stderr);
}

static bool is_about_matrix(const char *message) {
    return strstr(message, ": the matrix is ") || strstr(message, "values did not converge");
}

static PyObject *set_matrix_error(PyObject *module, PyObject *error) {
    matrix_error = Py_NewRef(error);
    Py_RETURN_NONE;
}

static void raise_error(void) {
    PyObject *type = PyExc_RuntimeError;
    tsr_status status = thread.status;
    PyObject *const mistakes[] = {
        NULL,        PyExc_ValueError, PyExc_TypeError, PyExc_IndexError, PyExc_OverflowError,
        traced_error};
    if (matrix_error && is_about_matrix(thread.message))
        type = matrix_error;
    else if (thread.kind)
        type = mistakes[thread.kind];
    else if (status == TSR_ERROR_ARGUMENT || status == TSR_ERROR_CONFLICT ||
             status == TSR_ERROR_MAPPER)
        type = PyExc_ValueError;
    else if (status == TSR_ERROR_FILE)
        type = strstr(thread.message, strerror(ENOENT))   ? PyExc_FileNotFoundError
               : strstr(thread.message, strerror(EACCES)) ? PyExc_PermissionError
                                                          : PyExc_OSError;
    else if (status == TSR_ERROR_TASK)
        type = strstr(thread.message, "is out of range") ? index_error : task_error;
    else if (status == TSR_ERROR_MEMORY)
        type = PyExc_MemoryError;
    PyErr_Format(type, "%s", thread.message);
}

void defer_exception(void) {
    if (thread.deferred[0])
        PyErr_Clear();
    else
        PyErr_Fetch(&thread.deferred[0], &thread.deferred[1], &thread.deferred[2]);
}

/* Runs the handlers of signals, which raise KeyboardInterrupt after Ctrl-C. */
static bool interrupted(void *user) {
    static _Thread_local const void *raised;
    if (thread.deferred[0] && raised == thread.deferred[0]) return true;
    PyGILState_STATE state = PyGILState_Ensure();
    bool has_raised = PyErr_CheckSignals();
    if (has_raised) defer_exception();
    raised = has_raised ? thread.deferred[0] : NULL;
    PyGILState_Release(state);
    return has_raised;
}

/* ---- Calls ---- */

bool is_current(const tsr_runtime *rt) {
    return rt && rt == runtime;
}

bool require_current(const tsr_runtime *rt) {
    if (is_current(rt)) return true;
    PyErr_SetString(PyExc_RuntimeError,
                    has_ended ? "Tessera's runtime has ended"
                              : "this tensor or mesh belongs to the process that this one was "
                                "forked from; pass it as an argument, or make it again");
    return false;
}

bool runtime_has_started(void) {
    return has_started;
}

static void start(tsr_site site) {
    has_started = true;
    tsr_init_desc desc = {HEADER(desc, site), .mapper = mapper_in_use(), .on_error = on_error,
                          .interrupted = interrupted, .isolate_failures = true};
    tsr_runtime *rt = (tsr_init)(&desc);
    if (rt) (tsr_allow_disposal)(rt, site);
    tsr_array_catch(rt, &mistake);
    job = (struct job){tsr_rank(rt), tsr_rank_count(rt), tsr_has_gpu(rt), tsr_is_dry_run(rt)};
    runtime = rt;
    has_started = rt != NULL;
}

tsr_runtime *idle_runtime(void) {
    return entered || (running_tasks && thread.is_inside) ? NULL : runtime;
}

bool enter(struct entry *entry) {
    if (thread.is_inside) {
        PyErr_SetString(PyExc_RuntimeError,
                        "a task or a mapper cannot use tensors or launch tasks");
        return false;
    }
    entry->site = user_site();
    if (PyErr_Occurred()) return false;
    thread.is_inside = true;
    entered++;
    entry->thread = PyEval_SaveThread();
    pthread_mutex_lock(&lock);
    if (!runtime && !has_ended) start(entry->site);
    entry->rt = runtime;
    return entry->rt || leave(entry);
}

static bool return_to_python(struct entry *entry, bool has_failed) {
    pthread_mutex_unlock(&lock);
    PyEval_RestoreThread(entry->thread);
    thread.is_inside = false;
    entered--;
    if (thread.deferred[0]) {
        PyErr_Restore(thread.deferred[0], thread.deferred[1], thread.deferred[2]);
        thread.deferred[0] = NULL;
        return false;
    }
    if (has_failed) raise_error();
    return !has_failed;
}

bool leave(struct entry *entry) {
    tsr_status status = tsr_error(entry->rt);
    if (status && entry->rt) {
        thread.status = status;
        thread.kind = 0;
        snprintf(thread.message, sizeof thread.message, "%s", tsr_error_message(entry->rt));
        tsr_error_clear(entry->rt);
    } else if (status && has_ended) {
        on_error(NULL, TSR_ERROR_SYSTEM, "Tessera's runtime has ended");
    } else if (mistake.kind) {
        status = TSR_ERROR_ARGUMENT;
        thread.kind = mistake.kind;
        snprintf(thread.message, sizeof thread.message, "%s", mistake.message);
    }
    mistake.kind = 0;
    return return_to_python(entry, status);
}

/* A task that starts after the runtime was abandoned must neither run nor seem to have run. */
PyGILState_STATE task_begin(void) {
    running_tasks++;
    if (is_abandoned) running_tasks--;
    while (is_abandoned)
        pause();
    thread.is_inside = true;
    return PyGILState_Ensure();
}

void task_end(PyGILState_STATE state) {
    PyGILState_Release(state);
    thread.is_inside = false;
    running_tasks--;
}

/* ---- The module's functions ---- */

static PyObject *describe(PyObject *module, PyObject *unused) {
    struct entry entry;
    if (!runtime && !has_ended && (!enter(&entry) || !leave(&entry))) return NULL;
    return Py_BuildValue("iiNN", job.rank, job.rank_count, PyBool_FromLong(job.has_gpu),
                         PyBool_FromLong(job.is_dry_run));
}

static PyObject *wait_for_work(PyObject *module, PyObject *unused) {
    struct entry entry;
    if (!enter(&entry)) return NULL;
    if (!(tsr_array_flush)(entry.rt, entry.site)) (tsr_wait)(entry.rt, entry.site);
    return leave(&entry) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *stop_requested(PyObject *module, PyObject *unused) {
    struct entry entry;
    if (!enter(&entry)) return NULL;
    bool is_requested = (tsr_stop_requested)(entry.rt, entry.site);
    return leave(&entry) ? PyBool_FromLong(is_requested) : NULL;
}

static PyObject *has_runtime(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(runtime != NULL);
}

static PyObject *count_forks(PyObject *module, PyObject *unused) {
    return PyLong_FromLong(forks);
}

static PyObject *finalize(PyObject *module, PyObject *unused) {
    struct entry entry;
    if (!enter(&entry)) return NULL;
    PyEval_RestoreThread(entry.thread); /* so that no object is being freed at this moment */
    runtime = NULL;
    has_ended = true;
    entry.thread = PyEval_SaveThread();
    bool has_failed = (tsr_finalize)(entry.rt, entry.site);
    return return_to_python(&entry, has_failed) ? Py_NewRef(Py_None) : NULL;
}

/* Returns whether a Python task is still running, which would crash as the interpreter ends. */
static PyObject *abandon(PyObject *module, PyObject *unused) {
    runtime = NULL;
    has_ended = is_abandoned = true;
    return PyBool_FromLong(running_tasks > 0);
}

static void exit_with_failure(void) {
    exit(EXIT_FAILURE);
}

static PyObject *fail_at_exit(PyObject *module, PyObject *unused) {
    if (Py_AtExit(exit_with_failure)) exit_with_failure();
    Py_RETURN_NONE;
}

/* The child starts a runtime of its own, as a job of one rank, if it needs one. */
static void after_fork_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    runtime = NULL;
    has_started = false;
    running_tasks = entered = 0;
    forks++;
}

static PyObject *set_package_folder(PyObject *module, PyObject *folder) {
    package_folder = Py_NewRef(folder);
    Py_RETURN_NONE;
}

int runtime_add(PyObject *module) {
    static PyMethodDef functions[] = {{"describe", describe, METH_NOARGS, NULL},
                                      {"wait", wait_for_work, METH_NOARGS, NULL},
                                      {"stop_requested", stop_requested, METH_NOARGS, NULL},
                                      {"has_runtime", has_runtime, METH_NOARGS, NULL},
                                      {"count_forks", count_forks, METH_NOARGS, NULL},
                                      {"finalize", finalize, METH_NOARGS, NULL},
                                      {"abandon", abandon, METH_NOARGS, NULL},
                                      {"fail_at_exit", fail_at_exit, METH_NOARGS, NULL},
                                      {"set_matrix_error", set_matrix_error, METH_O, NULL},
                                      {"set_package_folder", set_package_folder, METH_O, NULL},
                                      {0}};
    pthread_atfork(NULL, NULL, after_fork_in_child);
    files = PyDict_New();
    name_f_back = PyUnicode_InternFromString("f_back");
    name_f_lasti = PyUnicode_InternFromString("f_lasti");
    task_error = PyErr_NewExceptionWithDoc(
        "tessera.TaskError", "A task failed. The message has its launch's line and its traceback.",
        PyExc_RuntimeError, NULL);
    PyObject *bases = Py_BuildValue("OO", task_error, PyExc_IndexError);
    index_error = bases ? PyErr_NewException("tessera._core.TaskIndexError", bases, NULL) : NULL;
    Py_XDECREF(bases);
    traced_error = PyErr_NewExceptionWithDoc(
        "tessera.TracedValueError",
        "A tensor's value was needed while a function was being traced.", PyExc_TypeError, NULL);
    return PyErr_Occurred() || PyModule_AddObjectRef(module, "TaskError", task_error) ||
           PyModule_AddObjectRef(module, "TaskIndexError", index_error) ||
           PyModule_AddObjectRef(module, "TracedValueError", traced_error) ||
           PyModule_AddFunctions(module, functions);
}
