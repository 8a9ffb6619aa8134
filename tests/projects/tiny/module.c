#include <Python.h>

int answer(void);

static PyObject *get(PyObject *module, PyObject *unused) { return PyLong_FromLong(answer()); }

static PyMethodDef methods[] = {{"answer", get, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef_Slot slots[] = {{Py_mod_gil, Py_MOD_GIL_NOT_USED}, {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tiny", .m_methods = methods, .m_slots = slots};

PyMODINIT_FUNC PyInit_tiny(void) { return PyModuleDef_Init(&definition); }
