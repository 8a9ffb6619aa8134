#include <Python.h>

static long total;

static PyObject *bump(PyObject *module, PyObject *unused) { return PyLong_FromLong(++total); }

static PyMethodDef methods[] = {{"bump", bump, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "racy", .m_methods = methods};

PyMODINIT_FUNC PyInit_racy(void) { return PyModuleDef_Init(&definition); }
