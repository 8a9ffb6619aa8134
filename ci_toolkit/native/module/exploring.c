/* The calls that exploring needs and Python does not offer. */
#include <Python.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unistd.h>

void __sanitizer_set_report_fd(void *descriptor) __attribute__((weak));
void __sanitizer_symbolize_pc(void *address, const char *format, char *text, size_t size)
    __attribute__((weak));

void AnnotateBenignRaceSized(const char *file, int line, void *address, size_t size,
                             const char *why) __attribute__((weak));

/* Two threads that take turns to call this must give a report. */
static PyObject *ci_toolkit_planted_turn(PyObject *Py_UNUSED(module),
                                         PyObject *Py_UNUSED(ignored)) {
    static volatile long planted;
    planted++;
    Py_RETURN_NONE;
}

/* A confined process may be unable to open a file. */
static PyObject *report_into(PyObject *Py_UNUSED(module), PyObject *descriptor) {
    long number = PyLong_AsLong(descriptor);
    if (number == -1 && PyErr_Occurred()) return NULL;
    if (__sanitizer_set_report_fd) __sanitizer_set_report_fd((void *)number);
    Py_RETURN_NONE;
}

/* Nor can it start a symbolizer, so it uses its parent's. This starts that one, or replaces it. */
static PyObject *start_symbolizer(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    char name[256];
    if (__sanitizer_symbolize_pc)
        __sanitizer_symbolize_pc((char *)ci_toolkit_planted_turn + 1, "%f", name, sizeof name);
    Py_RETURN_NONE;
}

/* For a process with one thread. The handlers of os.fork() would take the symbolizer away. */
static PyObject *bare_fork(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    pid_t pid = fork();
    return pid < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(pid);
}

/* Lets two threads that have just met leave within a microsecond, if each has a core. */
static PyObject *line_up(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    static atomic_long arrived;
    long both = (atomic_fetch_add_explicit(&arrived, 1, memory_order_relaxed) | 1) + 1;
    for (int spin = 0; spin < 20000; spin++)
        if (atomic_load_explicit(&arrived, memory_order_relaxed) >= both) break;
    Py_RETURN_NONE;
}

/* mute_if_lasting(address, size, modules): no more reports on a global, or on a module's state.
 * Any other memory may serve a new object later. */
static PyObject *mute_if_lasting(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long address, size;
    PyObject *modules;
    if (!PyArg_ParseTuple(arguments, "kkO!", &address, &size, &PyTuple_Type, &modules)) return NULL;
    bool is_lasting = dladdr((void *)address, &(Dl_info){0});
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(modules) && !is_lasting; at++) {
        PyObject *one = PyTuple_GET_ITEM(modules, at);
        PyModuleDef *definition = PyModule_Check(one) ? PyModule_GetDef(one) : NULL;
        if (definition && definition->m_size > 0)
            is_lasting = address - (uintptr_t)PyModule_GetState(one) < (size_t)definition->m_size;
    }
    if (is_lasting && AnnotateBenignRaceSized)
        AnnotateBenignRaceSized(__FILE__, __LINE__, (void *)address, size, "reported");
    Py_RETURN_NONE;
}

/* From confinement.c. */
PyObject *ci_toolkit_confine(PyObject *module, PyObject *folder);

PyMethodDef ci_toolkit_exploring[] = {
    {"planted_turn", ci_toolkit_planted_turn, METH_NOARGS, NULL},
    {"report_into", report_into, METH_O, NULL},
    {"start_symbolizer", start_symbolizer, METH_NOARGS, NULL},
    {"fork", bare_fork, METH_NOARGS, NULL},
    {"line_up", line_up, METH_NOARGS, NULL},
    {"mute_if_lasting", mute_if_lasting, METH_VARARGS, NULL},
    {"confine", ci_toolkit_confine, METH_O, NULL},
    {0},
};
