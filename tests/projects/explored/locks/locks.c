/* No access here lacks its lock, so the sanitizer finds no data race. */
#include <Python.h>

typedef struct {
    PyObject_HEAD
    long seats, *coupon;
} Hall;

#define LOCKED(statements) Py_BEGIN_CRITICAL_SECTION(self); statements; Py_END_CRITICAL_SECTION()
#ifdef CORRECTED
#define IN_TWO_STEPS(first, second) LOCKED(first; second)
#else
#define IN_TWO_STEPS(first, second) LOCKED(first); LOCKED(second)
#endif

static PyObject *add_seat(Hall *self, PyObject *unused) {
    long before;
    IN_TWO_STEPS(before = self->seats, self->seats = before + 1);
    Py_RETURN_NONE;
}

static PyObject *seats(Hall *self, PyObject *unused) {
    long count;
    LOCKED(count = self->seats);
    return PyLong_FromLong(count);
}

static PyObject *issue(Hall *self, PyObject *unused) {
    LOCKED(if (!self->coupon) self->coupon = calloc(1, sizeof(long)));
    Py_RETURN_NONE;
}

static PyObject *redeem(Hall *self, PyObject *unused) {
    long has_one, worth = -1;
    IN_TWO_STEPS(has_one = !!self->coupon,
                 if (has_one) (worth = *self->coupon, free(self->coupon), self->coupon = NULL));
    return PyLong_FromLong(worth);
}

static PyMutex stage, foyer;

static PyObject *hold_both(PyMutex *outer, PyMutex *inner) {
    PyMutex_Lock(outer);
    PyMutex_Lock(inner);
    PyMutex_Unlock(inner);
    PyMutex_Unlock(outer);
    Py_RETURN_NONE;
}

static PyObject *enter(PyObject *module, PyObject *unused) { return hold_both(&foyer, &stage); }

static PyObject *leave(PyObject *module, PyObject *unused) {
#ifdef CORRECTED
    return hold_both(&foyer, &stage);
#else
    return hold_both(&stage, &foyer);
#endif
}

/* A thread that waits for one of these stays attached to the interpreter. */
static PyObject *sweep(PyObject *module, PyObject *unused) {
    static pthread_mutex_t hall = PTHREAD_MUTEX_INITIALIZER, closet = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&hall);
    pthread_mutex_lock(&closet);
    pthread_mutex_unlock(&closet);
    pthread_mutex_unlock(&hall);
    Py_RETURN_NONE;
}

#define PLAIN(name) {#name, (PyCFunction)name, METH_NOARGS}
static PyTypeObject HallType = {
    PyVarObject_HEAD_INIT(NULL, 0) "locks.Hall", sizeof(Hall), .tp_new = PyType_GenericNew,
    .tp_methods = (PyMethodDef[]){PLAIN(add_seat), PLAIN(seats), PLAIN(issue), PLAIN(redeem), {NULL}}};

static int execute(PyObject *module) { return PyModule_AddType(module, &HallType); }

static PyMethodDef functions[] = {PLAIN(enter), PLAIN(leave), PLAIN(sweep), {NULL}};
static PyModuleDef_Slot slots[] = {{Py_mod_exec, execute}, {Py_mod_gil, Py_MOD_GIL_NOT_USED}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "locks", .m_methods = functions, .m_slots = slots};

PyMODINIT_FUNC PyInit_locks(void) { return PyModuleDef_Init(&definition); }
