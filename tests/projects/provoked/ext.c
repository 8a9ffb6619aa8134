/* Faults that its tests do not show, and exploring does. With -DFIXED there is none. */
#include <Python.h>

#ifndef FIXED
#define FIXED 0
#endif

typedef struct {
    PyObject_HEAD
    char *cells;
} Canvas;

static PyObject *canvas_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    Canvas *self = (Canvas *)type->tp_alloc(type, 0);
    if (self) self->cells = calloc(100, 1);
    return (PyObject *)self;
}

/* No test calls it. */
static PyObject *paint(Canvas *self, PyObject *unused) {
    Py_BEGIN_CRITICAL_SECTION(self);
    for (int at = 0; self->cells && at < 104 - 4 * FIXED; at += 4) self->cells[at] = 1;
    Py_END_CRITICAL_SECTION();
    Py_RETURN_NONE;
}

static PyObject *close_canvas(Canvas *self, PyObject *unused) {
    Py_BEGIN_CRITICAL_SECTION(self);
    free(self->cells);
    self->cells = NULL;
    Py_END_CRITICAL_SECTION();
    Py_RETURN_NONE;
}

/* `__index__` may close the canvas. */
static PyObject *peek(Canvas *self, PyObject *place) {
    char *cells = self->cells, cell = 0;
    long at = PyLong_AsLong(place);
    if (PyErr_Occurred()) return NULL;
    Py_BEGIN_CRITICAL_SECTION(self);
    if (FIXED) cells = self->cells;
    if (cells && at >= 0 && at < 100) cell = cells[at];
    Py_END_CRITICAL_SECTION();
    return PyLong_FromLong(cell);
}

/* `__eq__` may clear the list. */
static PyObject *count_equal(PyObject *module, PyObject *given) {
    if (!PyList_Check(given)) return PyErr_Format(PyExc_TypeError, "not a list");
    PyObject *list = FIXED ? PyList_GetSlice(given, 0, PY_SSIZE_T_MAX) : Py_NewRef(given);
    PyObject **items = ((PyListObject *)list)->ob_item;
    long count = 0, size = PyList_GET_SIZE(list);
    for (long at = 1; at < size && !PyErr_Occurred(); at++)
        count += PyObject_RichCompareBool(items[at], Py_True, Py_EQ);
    Py_DECREF(list);
    return PyErr_Occurred() ? NULL : PyLong_FromLong(count);
}

static PyObject *doubled(PyObject *module, PyObject *args) {
    int number;
    if (!PyArg_ParseTuple(args, "i", &number)) return NULL;
    long twice = FIXED ? number * 2L : number * 2;
    if (number > 1000 || number < 0) return PyErr_Format(PyExc_ValueError, "%ld", twice);
    return PyLong_FromLong(twice);
}

static PyMethodDef canvas_methods[] = {{"paint", (PyCFunction)paint, METH_NOARGS},
                                       {"close", (PyCFunction)close_canvas, METH_NOARGS},
                                       {"peek", (PyCFunction)peek, METH_O},
                                       {0}};
static PyType_Slot type_slots[] = {{Py_tp_new, canvas_new}, {Py_tp_methods, canvas_methods}, {0}};
static PyType_Spec spec = {"ext.Canvas", sizeof(Canvas), 0, Py_TPFLAGS_DEFAULT, type_slots};
static int fill(PyObject *module) { return PyModule_Add(module, "Canvas", PyType_FromSpec(&spec)); }
static PyMethodDef methods[] = {
    {"count_equal", count_equal, METH_O}, {"doubled", doubled, METH_VARARGS}, {0}};
static PyModuleDef_Slot slots[] = {{Py_mod_exec, fill}, {Py_mod_gil, Py_MOD_GIL_NOT_USED}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "ext", NULL, 0, methods, slots};
PyMODINIT_FUNC PyInit_ext(void) { return PyModuleDef_Init(&definition); }
