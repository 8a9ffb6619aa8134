/* Serves each process of this interpreter, whatever its variables, its flags and its virtual
 * environment are. A `.pth` file would be passed over with -S, or in such an environment. */
#include <Python.h>

__typeof__(Py_InitializeFromConfig) __real_Py_InitializeFromConfig;
void ci_toolkit_check_objects(void) __attribute__((weak)); /* checked_objects.c */

PyStatus __wrap_Py_InitializeFromConfig(const PyConfig *given) {
    if (ci_toolkit_check_objects) ci_toolkit_check_objects();
    /* No import turns the GIL on. PYTHON_GIL=1 and -X gil=1 are read later, and still do. */
    PyConfig config = *given;
    if (config.enable_gil < 0) config.enable_gil = 0;
    PyStatus status = __real_Py_InitializeFromConfig(&config);
    if (PyStatus_Exception(status) || !Py_IsInitialized()) return status;
    /* This joins the process to a test run. With another PYTHONHOME there is no such module. */
    PyObject *module = PyImport_ImportModule("_ci_toolkit_child");
    if (!module && !PyErr_ExceptionMatches(PyExc_ModuleNotFoundError)) PyErr_WriteUnraisable(NULL);
    PyErr_Clear();
    Py_XDECREF(module);
    return status;
}
