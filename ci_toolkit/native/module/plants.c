/* Faults that one thread makes. A run is trusted only if its sanitizer reports them. */
#include <Python.h>

static volatile long sink;

static PyObject *ci_toolkit_planted_overrun(PyObject *Py_UNUSED(module),
                                            PyObject *Py_UNUSED(ignored)) {
    char *volatile block = PyMem_Malloc(8);
    sink = block[8];
    PyMem_Free(block);
    Py_RETURN_NONE;
}

/* A tuple, since both the garbage collector and a free list could hide its release. */
static PyObject *ci_toolkit_planted_use_after_free(PyObject *module, PyObject *Py_UNUSED(ignored)) {
    PyObject *tuple = PyTuple_Pack(1, module);
    if (!tuple) return NULL;
    Py_DECREF(tuple);
    sink = ((volatile PyVarObject *)tuple)->ob_size;
    Py_RETURN_NONE;
}

static PyObject *ci_toolkit_planted_overflow(PyObject *Py_UNUSED(module),
                                             PyObject *Py_UNUSED(ignored)) {
    volatile int largest = INT_MAX;
    sink = largest + 1;
    Py_RETURN_NONE;
}

PyMethodDef ci_toolkit_plants[] = {
    {"overrun", ci_toolkit_planted_overrun, METH_NOARGS, NULL},
    {"use_freed_object", ci_toolkit_planted_use_after_free, METH_NOARGS, NULL},
    {"overflow", ci_toolkit_planted_overflow, METH_NOARGS, NULL},
    {0},
};
