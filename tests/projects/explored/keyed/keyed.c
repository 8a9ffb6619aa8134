/* Races on paths that only a well-formed argument reaches, so that a test must teach each. */
#include <Python.h>
#include <unistd.h>

#ifdef CORRECTED
#define GUARD(self) Py_BEGIN_CRITICAL_SECTION(self)
#define END_GUARD Py_END_CRITICAL_SECTION()
#else
#define GUARD(self) {
#define END_GUARD }
#endif

typedef struct {
    PyObject_HEAD
    long hits, level;
} Box;

static int is_well_formed(PyObject *text) {
    return PyUnicode_Check(text) && !strncmp(PyUnicode_AsUTF8(text), "v1:", 3);
}

static PyObject *feed(Box *self, PyObject *text) {
    if (!is_well_formed(text)) Py_RETURN_FALSE;
    GUARD(self);
    self->hits++;
    END_GUARD;
    Py_RETURN_TRUE;
}

/* Neither of these two races with itself. */
static PyObject *fill(Box *self, PyObject *text) {
    if (!is_well_formed(text)) Py_RETURN_FALSE;
    Py_BEGIN_CRITICAL_SECTION(self);
    self->level++;
    Py_END_CRITICAL_SECTION();
    Py_RETURN_TRUE;
}

static PyObject *peek(Box *self, PyObject *text) {
    if (!is_well_formed(text)) Py_RETURN_FALSE;
    long level;
    GUARD(self);
    level = self->level;
    END_GUARD;
    return PyLong_FromLong(level);
}

/* No test calls this, so only a guess does. */
static PyObject *wipe(PyObject *module, PyObject *unused) {
    const char *path = getenv("KEYED_FILE");
    return PyBool_FromLong(path && !unlink(path));
}

static PyMethodDef methods[] = {
    {"feed", (PyCFunction)feed, METH_O},
    {"fill", (PyCFunction)fill, METH_O},
    {"peek", (PyCFunction)peek, METH_O},
    {NULL},
};
static PyTypeObject BoxType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "keyed.Box",
    .tp_basicsize = sizeof(Box),
    .tp_new = PyType_GenericNew,
    .tp_methods = methods,
};
static PyMethodDef functions[] = {{"wipe", wipe, METH_NOARGS}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "keyed", NULL, -1, functions};

PyMODINIT_FUNC PyInit_keyed(void) {
    PyObject *module = PyModule_Create(&definition);
    PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
    PyModule_AddType(module, &BoxType);
    return module;
}
