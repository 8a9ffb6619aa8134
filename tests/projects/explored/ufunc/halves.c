#include <Python.h>
#include <numpy/ndarraytypes.h>
#include <numpy/ufuncobject.h>

#ifdef CORRECTED
_Thread_local
#endif
volatile double scratch;

static void halve_many(char **data, const npy_intp *count, const npy_intp *steps, void *unused) {
    for (npy_intp at = 0; at < *count; at++) {
        double value = *(double *)(data[0] + at * steps[0]);
        if (*count > 1000) value = scratch = value;
        *(double *)(data[1] + at * steps[1]) = value / 2;
    }
}

static PyUFuncGenericFunction loops[] = {halve_many};
static char types[] = {NPY_DOUBLE, NPY_DOUBLE};

static int execute(PyObject *module) {
    import_umath1(-1);
    PyObject *halve = PyUFunc_FromFuncAndData(loops, NULL, types, 1, 1, 1, PyUFunc_None, "halve", "", 0);
    return PyModule_Add(module, "halve", halve);
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, execute}, {Py_mod_gil, Py_MOD_GIL_NOT_USED}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "halves", .m_slots = slots};

PyMODINIT_FUNC PyInit_halves(void) { return PyModuleDef_Init(&definition); }
