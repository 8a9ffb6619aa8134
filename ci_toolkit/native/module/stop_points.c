/* The points at which exploring can stop a native call: where it is about to take a lock, to use
 * an atomic or one of Python's containers, or to do what may let go of its critical sections. */
#include "imports.h"

#include <dlfcn.h>

enum sort { LOCK, ACCESS, PAUSE };

/* Each with the memory that it is about. PyMutex_Lock starts with the first, inline. */
// clang-format off
#define ATOMICS(m, bits) /* relaxed ones are mostly reference counts */ \
    m(__tsan_atomic##bits##_load, ACCESS, (int)b ? a : 0) \
    m(__tsan_atomic##bits##_store, ACCESS, (int)c ? a : 0) \
    m(__tsan_atomic##bits##_exchange, ACCESS, (int)c ? a : 0) \
    m(__tsan_atomic##bits##_fetch_add, ACCESS, (int)c ? a : 0) \
    m(__tsan_atomic##bits##_fetch_sub, ACCESS, (int)c ? a : 0) \
    m(__tsan_atomic##bits##_compare_exchange_val, ACCESS, a)
#define EACH_POINT(m) \
    m(__tsan_atomic8_compare_exchange_val, LOCK, c & 1 ? a : 0) \
    m(PyCriticalSection_Begin, LOCK, b) m(PyCriticalSection2_Begin, LOCK, b) \
    m(PyCriticalSection_BeginMutex, LOCK, b) m(PyCriticalSection2_BeginMutex, LOCK, b) \
    m(PyThread_acquire_lock, LOCK, a) m(PyThread_acquire_lock_timed, LOCK, a) \
    m(pthread_mutex_lock, LOCK, a) m(pthread_mutex_trylock, LOCK, a) m(pthread_spin_lock, LOCK, a) \
    m(pthread_rwlock_rdlock, LOCK, a) m(pthread_rwlock_wrlock, LOCK, a) m(mtx_lock, LOCK, a) \
    m(PyDict_Contains, ACCESS, a) m(PyDict_GetItemRef, ACCESS, a) \
    m(PyDict_GetItemWithError, ACCESS, a) m(PyDict_GetItem, ACCESS, a) \
    m(PyDict_SetItem, ACCESS, a) m(PyDict_DelItem, ACCESS, a) m(PyDict_Pop, ACCESS, a) \
    m(PyDict_Clear, ACCESS, a) m(PyList_Size, ACCESS, a) m(PyList_GetItemRef, ACCESS, a) \
    m(PyList_SetItem, ACCESS, a) m(PyList_SetSlice, ACCESS, a) \
    m(PyList_Append, ACCESS, a) m(PySet_Contains, ACCESS, a) m(PySet_Add, ACCESS, a) \
    m(PySet_Discard, ACCESS, a) \
    ATOMICS(m, 32) ATOMICS(m, 64) \
    m(PyEval_SaveThread, PAUSE, 1) m(_Py_DecRefShared, PAUSE, a) \
    m(_Py_MergeZeroLocalRefcount, PAUSE, a)
// clang-format on

static PER_THREAD PyObject *listener;
static PER_THREAD long locked_parts, points_passed, first_part_told;
static PER_THREAD void *last_lock;

#define ANNOTATION(name) void Annotate##name(const char *, int) __attribute__((weak));
ANNOTATION(IgnoreSyncBegin)
ANNOTATION(IgnoreSyncEnd)
ANNOTATION(IgnoreWritesBegin)
ANNOTATION(IgnoreWritesEnd)

/* Exploring's own locks must not order the call before them with those of other threads. A thread
 * hides only while all others rest: what they hand to it meanwhile would later look like a race. */
static PyObject *hide_thread(PyObject *Py_UNUSED(module), PyObject *is_hidden) {
    if (!AnnotateIgnoreSyncBegin) Py_RETURN_NONE;
    (is_hidden == Py_True ? AnnotateIgnoreSyncBegin : AnnotateIgnoreSyncEnd)("", 0);
    (is_hidden == Py_True ? AnnotateIgnoreWritesBegin : AnnotateIgnoreWritesEnd)("", 0);
    Py_RETURN_NONE;
}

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
    if (sort != PAUSE) thread->critical_section = sections;
    if (goes_on == Py_True) listener = function;
    PyErr_SetRaisedException(raised);
    PyGILState_Release(state);
    errno = error;
}

static void pass(enum sort sort, word memory, void *caller) {
    if (!memory) return;
    PyThreadState *thread = PyThreadState_GetUnchecked();
    bool is_in_section = thread && thread->critical_section;
    if (sort == PAUSE && !is_in_section) return;
    /* A lock inside another, or again in a loop, begins no further part of the call. */
    if (sort == LOCK && (!last_lock || (!is_in_section && caller != last_lock)))
        locked_parts++, last_lock = caller;
    points_passed++;
    if (listener && locked_parts >= first_part_told) tell(sort, memory, caller);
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

/* listen_at_points(function, part=0): in this thread, from that locked part on, it gets each
 * point's sort, memory and address, for as long as it answers True. None ends that. */
static PyObject *listen_at_points(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *function;
    first_part_told = 0;
    if (!PyArg_ParseTuple(arguments, "O|l", &function, &first_part_told)) return NULL;
    listener = function == Py_None ? NULL : Py_NewRef(function);
    Py_RETURN_NONE;
}

/* The locked parts that this thread has begun since it last asked, and all the points it passed. */
static PyObject *take_point_counts(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    PyObject *counts = Py_BuildValue("ll", locked_parts, points_passed);
    locked_parts = points_passed = 0, last_lock = NULL;
    return counts;
}

END_UNSEEN

PyMethodDef ci_toolkit_stop_points[] = {
    {"add_stop_points", add_stop_points, METH_NOARGS, NULL},
    {"hide_thread", hide_thread, METH_O, NULL},
    {"listen_at_points", listen_at_points, METH_VARARGS, NULL},
    {"take_point_counts", take_point_counts, METH_NOARGS, NULL},
    {0},
};
