/* Keeps the interpreter's readers from ordering each other.
 *
 * A look-up that misses the cache of types takes one lock that all types share, and then fills that
 * cache for all threads. The first read of another thread's dict, list or attribute takes its lock,
 * as do specializing a bytecode and reading a closure's variable. Most of this happens when code
 * runs for the first time, so it would hide the races of new code and of a process's first threads.
 * No program can rely on that order, since it cannot tell whether another thread has read.
 *
 * A reader therefore acquires what writers have released, and releases nothing of its own. Later
 * writers are then not ordered after it, so the runtime is not told what it accesses meanwhile. */
#define Py_BUILD_CORE
#include <Python.h>
#include <internal/pycore_runtime.h>

#include "interpreter.h"

void __tsan_ignore_thread_begin(void), __tsan_ignore_thread_end(void);

static PER_THREAD int depth;

/* A thread that waits gives up the locks that it already holds, and those must still release. */
void ci_toolkit_begin_reading(void) {
    if (depth) {
        depth++;
    } else if (!ci_toolkit_is_alone && !PyThreadState_Get()->critical_section) {
        depth = 1;
        __tsan_ignore_thread_begin();
    }
}

void ci_toolkit_end_reading(void) {
    if (depth && !--depth) __tsan_ignore_thread_end();
}

static void stop_reading(void) {
    while (depth) ci_toolkit_end_reading();
}

/* Whoever finds a value in the cache of types must come after the thread that put it into its type.
 * So each writer of types releases to a number of its own, and each entry notes the latest one. */
#define TYPES _PyRuntime._main_interpreter.types
#define CACHE TYPES.type_cache.hashtable
#define ENTRY_AT(word) (((uintptr_t)(word) - (uintptr_t)CACHE) / sizeof *CACHE)
enum { ENTRIES = sizeof CACHE / sizeof *CACHE, WRITERS = 4096 };

static char writers[WRITERS + 1];
static _Atomic uint16_t latest_writer, writer_before[ENTRIES];

bool may_release_lock(volatile void *lock, bool is_unlocking) {
    if (!depth && lock == &TYPES.mutex && is_unlocking) {
        uint16_t writer = latest_writer % WRITERS + 1;
        __tsan_release(&writers[writer]);
        latest_writer = writer;
    }
    return !depth;
}

bool may_release_word(volatile void *word) {
    if (!depth || ENTRY_AT(word) >= ENTRIES) return true;
    writer_before[ENTRY_AT(word)] = latest_writer;
    return false;
}

void before_loading_word(volatile void *word) {
    uint16_t writer = ENTRY_AT(word) < ENTRIES ? writer_before[ENTRY_AT(word)] : 0;
    if (writer) __tsan_acquire(&writers[writer]);
}

/* Filling the cache drops the name that was there. Handing that back to the thread that made it
 * would order that thread after this one, so such a name is kept for good. */
__typeof__(_Py_DecRefShared) __real__Py_DecRefShared;

void __wrap__Py_DecRefShared(PyObject *object) {
    if (depth && PyUnicode_CheckExact(object) && object->ob_ref_shared >> _Py_REF_SHARED_SHIFT <= 0)
        return;
    TAIL_CALL __real__Py_DecRefShared(object);
}

/* Comparing a dict's keys may run the project's code, which must be seen. */
__typeof__(PyObject_RichCompareBool) __real_PyObject_RichCompareBool;

int __wrap_PyObject_RichCompareBool(PyObject *one, PyObject *other, int how) {
    stop_reading();
    TAIL_CALL __real_PyObject_RichCompareBool(one, other, how);
}

/* Finalizing ends a daemon thread where it waits, and the runtime dies if that one is ignored. */
void __real_pthread_exit(void *result);

void __wrap_pthread_exit(void *result) {
    stop_reading();
    __real_pthread_exit(result);
}

/* Each takes at most six words and returns nothing. A series may lack some. */
typedef void specializer(intptr_t, intptr_t, intptr_t, intptr_t, intptr_t, intptr_t);
#define READER(name) \
    specializer __real__Py_Specialize_##name __attribute__((weak)); \
    void __wrap__Py_Specialize_##name(intptr_t a, intptr_t b, intptr_t c, intptr_t d, intptr_t e, \
                                      intptr_t f) { \
        ci_toolkit_begin_reading(); \
        __real__Py_Specialize_##name(a, b, c, d, e, f); \
        ci_toolkit_end_reading(); \
    }
READER(LoadGlobal)
READER(LoadAttr)
READER(StoreAttr)
READER(Call)
READER(BinaryOp)
READER(ToBool)
