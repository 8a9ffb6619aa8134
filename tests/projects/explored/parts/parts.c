/* An audit looks at the balance between two locked parts, each of which orders what came before. */
#include <Python.h>

typedef struct {
    PyObject_HEAD
    long audits, balance;
} Book;

#define LOCKED(statements) Py_BEGIN_CRITICAL_SECTION(self); statements; Py_END_CRITICAL_SECTION()

static PyObject *post(Book *self, PyObject *unused) {
    LOCKED(self->balance++);
    Py_RETURN_NONE;
}

static PyObject *audit(Book *self, PyObject *unused) {
    volatile long seen;
    LOCKED(self->audits++);
#ifdef CORRECTED
    LOCKED(seen = self->balance);
#else
    seen = self->balance;
#endif
    LOCKED(self->audits--);
    Py_RETURN_NONE;
}

#define PLAIN(name) {#name, (PyCFunction)name, METH_NOARGS}
static PyTypeObject BookType = {
    PyVarObject_HEAD_INIT(NULL, 0) "parts.Book", sizeof(Book), .tp_new = PyType_GenericNew,
    .tp_methods = (PyMethodDef[]){PLAIN(post), PLAIN(audit), {NULL}}};

static int execute(PyObject *module) { return PyModule_AddType(module, &BookType); }

static volatile int is_over;

static void end(void *module) {
    is_over = 1;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, execute}, {Py_mod_gil, Py_MOD_GIL_NOT_USED}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "parts", .m_slots = slots, .m_free = end};

PyMODINIT_FUNC PyInit_parts(void) { return PyModuleDef_Init(&definition); }
