/* The points at which exploring can stop a native call: where it is about to take a lock, to use
 * one of Python's containers, or to do what may let go of its critical sections. */
#include "imports.h"

#include <dlfcn.h>

enum sort { LOCK, CONTAINER, PAUSE };

/* Each with the memory that it is about. PyMutex_Lock starts with the first, inline. */
// clang-format off
#define EACH_POINT(m) \
    m(__tsan_atomic8_compare_exchange_val, LOCK, c & 1 ? a : 0) \
    m(PyCriticalSection_Begin, LOCK, b) m(PyCriticalSection2_Begin, LOCK, b) \
    m(PyCriticalSection_BeginMutex, LOCK, b) m(PyCriticalSection2_BeginMutex, LOCK, b) \
    m(PyThread_acquire_lock, LOCK, a) m(PyThread_acquire_lock_timed, LOCK, a) \
    m(pthread_mutex_lock, LOCK, a) m(pthread_mutex_trylock, LOCK, a) m(pthread_spin_lock, LOCK, a) \
    m(pthread_rwlock_rdlock, LOCK, a) m(pthread_rwlock_wrlock, LOCK, a) m(mtx_lock, LOCK, a) \
    m(PyDict_Contains, CONTAINER, a) m(PyDict_GetItemRef, CONTAINER, a) \
    m(PyDict_GetItemWithError, CONTAINER, a) m(PyDict_GetItem, CONTAINER, a) \
    m(PyDict_SetItem, CONTAINER, a) m(PyDict_DelItem, CONTAINER, a) m(PyDict_Pop, CONTAINER, a) \
    m(PyDict_Clear, CONTAINER, a) m(PyList_Size, CONTAINER, a) m(PyList_GetItemRef, CONTAINER, a) \
    m(PyList_SetItem, CONTAINER, a) m(PyList_SetSlice, CONTAINER, a) \
    m(PyList_Append, CONTAINER, a) m(PySet_Contains, CONTAINER, a) m(PySet_Add, CONTAINER, a) \
    m(PySet_Discard, CONTAINER, a) \
    m(PyEval_SaveThread, PAUSE, 1) m(_Py_DecRefShared, PAUSE, 1) \
    m(_Py_MergeZeroLocalRefcount, PAUSE, 1)
// clang-format on

static PER_THREAD PyObject *listener;
static PER_THREAD long locks_taken;

/* A thread that waits in Python gives up its critical sections. Only at a pause may it do that. */
static void tell(enum sort sort, word memory, void *caller) {
    int error = errno;
    PyGILState_STATE state = PyGILState_Ensure();
    PyThreadState *thread = PyThreadState_Get();
    uintptr_t sections = thread->critical_section;
    PyObject *function = listener, *raised = PyErr_GetRaisedException();
    listener = NULL;
    if (sort != PAUSE) thread->critical_section = 0;
    PyObject *goes_on = PyObject_CallFunction(function, "ikk", sort, memory, caller);
    thread->critical_section = sort == PAUSE ? thread->critical_section : sections;
    if (goes_on == Py_True) listener = function;
    PyErr_SetRaisedException(raised);
    PyGILState_Release(state);
    errno = error;
}

static void pass(enum sort sort, word memory, void *caller) {
    if (!memory) return;
    locks_taken += sort == LOCK;
    PyThreadState *thread = listener ? PyThreadState_GetUnchecked() : NULL;
    if (listener && (sort != PAUSE || (thread && thread->critical_section)))
        tell(sort, memory, caller);
}

#define POINT(name, sort, memory) \
    static code *real_##name; \
    static word before_##name(SIX_WORDS) { \
        pass(sort, memory, __builtin_return_address(0)); \
        __attribute__((musttail)) return real_##name(a, b, c, d, e, f); \
    }
EACH_POINT(POINT)

void put_stop_points_into(const struct dl_phdr_info *library) {
#define PUT(name, ...) \
    if (real_##name || (real_##name = dlsym(RTLD_DEFAULT, #name))) \
        redirect(library, #name, before_##name);
    EACH_POINT(PUT)
}

static PyObject *add_stop_points(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    for_each_own_library(put_stop_points_into);
    Py_RETURN_NONE;
}

/* listen_at_points(function): in this thread, it gets each point's sort, memory and address, for
 * as long as it answers True. None ends that. */
static PyObject *listen_at_points(PyObject *Py_UNUSED(module), PyObject *function) {
    listener = function == Py_None ? NULL : Py_NewRef(function);
    Py_RETURN_NONE;
}

/* By this thread, since it last asked. */
static PyObject *take_lock_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    long count = locks_taken;
    locks_taken = 0;
    return PyLong_FromLong(count);
}

END_UNSEEN

PyMethodDef ci_toolkit_stop_points[] = {
    {"add_stop_points", add_stop_points, METH_NOARGS, NULL},
    {"listen_at_points", listen_at_points, METH_O, NULL},
    {"take_lock_count", take_lock_count, METH_NOARGS, NULL},
    {0},
};
