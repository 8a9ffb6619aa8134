/* The planted race. Two Python threads that each call collide() once must give one report. */
#include <Python.h>
#include <sched.h>
#include <stdatomic.h>

/* Relaxed atomics put the two writes one after the other without a happens-before edge, so the
 * race shows on every run, even on one core. */
static atomic_long calls_begun, calls_done;
static volatile long planted;

static void wait_until(atomic_long *counter, long least) {
    while (atomic_load_explicit(counter, memory_order_relaxed) < least) sched_yield();
}

static PyObject *ci_toolkit_planted_race(PyObject *module, PyObject *unused) {
    long position = atomic_fetch_add_explicit(&calls_begun, 1, memory_order_relaxed);
    long pair_end = position - position % 2 + 2;
    /* Detached, so that the partner is not kept from starting by a GIL or a collection. */
    Py_BEGIN_ALLOW_THREADS
    wait_until(&calls_begun, pair_end);
    Py_END_ALLOW_THREADS
    wait_until(&calls_done, position);
    planted = position;
    atomic_fetch_add_explicit(&calls_done, 1, memory_order_relaxed);
    /* With the GIL on, the partner cannot take its turn while this one waits: give up in time. */
    for (int spin = 0; spin < 200000; spin++) {
        if (atomic_load_explicit(&calls_done, memory_order_relaxed) >= pair_end) break;
        sched_yield();
    }
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"collide", ci_toolkit_planted_race, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef_Slot slots[] = {{Py_mod_gil, Py_MOD_GIL_NOT_USED}, {0, NULL}};
static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "_ci_toolkit_canary", .m_methods = methods, .m_slots = slots};

PyMODINIT_FUNC PyInit__ci_toolkit_canary(void) { return PyModuleDef_Init(&definition); }
