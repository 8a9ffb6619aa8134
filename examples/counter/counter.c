/* A counter that was correct for as long as the GIL let one thread run at a time. */
#include <Python.h>

typedef struct {
    PyObject_HEAD
    long value;
} Counter;

static PyObject *
counter_increment(PyObject *self, PyObject *Py_UNUSED(ignored))
{
    Counter *counter = (Counter *)self;
    long value = ++counter->value;
    return PyLong_FromLong(value);
}

static PyMethodDef counter_methods[] = {
    {"increment", counter_increment, METH_NOARGS, "Add one, and return the new value."},
    {NULL},
};

static PyTypeObject CounterType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "counter.Counter",
    .tp_basicsize = sizeof(Counter),
    .tp_new = PyType_GenericNew,
    .tp_methods = counter_methods,
};

static int
counter_exec(PyObject *module)
{
    return PyModule_AddType(module, &CounterType);
}

static PyModuleDef_Slot counter_slots[] = {
    {Py_mod_exec, counter_exec},
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
    {0, NULL},
};

static PyModuleDef counter_module = {
    PyModuleDef_HEAD_INIT,
    .m_name = "counter",
    .m_slots = counter_slots,
};

PyMODINIT_FUNC
PyInit_counter(void)
{
    return PyModuleDef_Init(&counter_module);
}
