/* Six faults, each on a line that names it. With -DFIXED there is none. */
#include <Python.h>

#ifndef FIXED
#define FIXED 0
#endif

static PyObject *heap_overrun(PyObject *module, PyObject *size) {
    long count = PyLong_AsLong(size);
    volatile char *cells = PyMem_Malloc(count + FIXED);
    cells[count] = 1; /* heap_overrun */
    PyMem_Free((void *)cells);
    Py_RETURN_NONE;
}

static PyObject *stack_overrun(PyObject *module, PyObject *place) {
    volatile char cells[8 + FIXED] = {0};
    cells[PyLong_AsLong(place)] = 1; /* stack_overrun */
    return PyLong_FromLong(cells[0]);
}

static PyObject *borrowed(PyObject *module, PyObject *args) {
    PyObject *list, *callback;
    if (!PyArg_ParseTuple(args, "OO", &list, &callback)) return NULL;
    PyObject *item = PyList_GetItem(list, 0);
    if (FIXED) Py_INCREF(item);
    Py_XDECREF(PyObject_CallNoArgs(callback));
    PyObject *text = PyObject_Repr(item); /* borrowed */
    if (FIXED) Py_DECREF(item);
    return text;
}

static void *volatile kept;

static PyObject *double_free(PyObject *module, PyObject *unused) {
    kept = malloc(8);
    free(kept);
    if (FIXED) kept = NULL;
    free(kept); /* double_free */
    Py_RETURN_NONE;
}

static PyObject *overflow(PyObject *module, PyObject *number) {
    int small = PyLong_AsLong(number);
    return PyLong_FromLong(FIXED ? small + 1L : small + 1); /* overflow */
}

static PyObject *misaligned(PyObject *module, PyObject *bytes) {
    char *start = PyBytes_AsString(bytes) + 1;
    int value;
    if (FIXED) memcpy(&value, start, sizeof value);
    else value = *(int *)start; /* misaligned */
    return PyLong_FromLong(value);
}

static PyObject *leak(PyObject *module, PyObject *unused) {
    kept = malloc(4321);
    if (FIXED) free(kept);
    kept = NULL;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"heap_overrun", heap_overrun, METH_O}, {"stack_overrun", stack_overrun, METH_O},
    {"borrowed", borrowed, METH_VARARGS},   {"double_free", double_free, METH_NOARGS},
    {"overflow", overflow, METH_O},         {"misaligned", misaligned, METH_O},
    {"leak", leak, METH_NOARGS},            {0}};
static PyModuleDef_Slot slots[] = {{Py_mod_gil, Py_MOD_GIL_NOT_USED}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "in_c", NULL, 0, methods, slots};
PyMODINIT_FUNC PyInit_in_c(void) { return PyModuleDef_Init(&definition); }
