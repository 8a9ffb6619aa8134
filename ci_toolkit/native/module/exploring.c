/* The calls that exploring needs and Python does not offer. */
#include <Python.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

void __sanitizer_set_report_fd(void *descriptor) __attribute__((weak));
void __sanitizer_symbolize_pc(void *address, const char *format, char *text, size_t size)
    __attribute__((weak));

void ci_toolkit_stop_inlining(void) __attribute__((weak));
void ci_toolkit_leave_parents_stacks(void);                   /* python_stacks.c */
bool take_export(void) __attribute__((visibility("hidden"))); /* stubs.c */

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

/* frames_at(address): the function, file and line of a return address, each with a zero byte. */
static PyObject *frames_at(PyObject *Py_UNUSED(module), PyObject *address) {
    char text[8192] = {0};
    if (__sanitizer_symbolize_pc)
        __sanitizer_symbolize_pc(PyLong_AsVoidPtr(address), "%f\t%s\t%l", text, sizeof text - 2);
    size_t size = 0;
    while (text[size]) size += strlen(text + size) + 1;
    return PyUnicode_DecodeFSDefaultAndSize(text, size);
}

/* Behind the back of the runtime, which goes blind in a fork if it knows of other threads, and of
 * the handlers of os.fork(), which would take the symbolizer away. All other threads must be idle.
 */
static PyObject *bare_fork(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    long pid = syscall(SYS_clone, SIGCHLD, 0L, 0L, 0L, 0L);
    if (!pid) ci_toolkit_leave_parents_stacks();
    return pid < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(pid);
}

static PyObject *stop_inlining(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    if (ci_toolkit_stop_inlining) ci_toolkit_stop_inlining();
    Py_RETURN_NONE;
}

/* The first address of the buffer that an object exports, and the one behind its last. */
static PyObject *buffer_extent(PyObject *Py_UNUSED(module), PyObject *object) {
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_STRIDES)) return NULL;
    char *start = view.buf, *end = start + (view.strides ? view.itemsize : view.len);
    for (int axis = 0; view.strides && view.len && axis < view.ndim; axis++) {
        Py_ssize_t reach = view.strides[axis] * (view.shape[axis] - 1);
        *(reach < 0 ? &start : &end) += reach;
    }
    PyBuffer_Release(&view);
    return Py_BuildValue("kk", start, end);
}

/* Every thread draws the same bytes, so that a test takes one path each time that it is replayed.
 */
static PyObject *steady_bytes(PyObject *Py_UNUSED(module), PyObject *count) {
    static _Thread_local uint64_t state;
    Py_ssize_t size = PyNumber_AsSsize_t(count, PyExc_OverflowError);
    if (size < 0) return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "negative size");
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, size);
    for (Py_ssize_t at = 0; bytes && at < size; at++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        PyBytes_AS_STRING(bytes)[at] = state >> 56;
    }
    return bytes;
}

/* make_steady(os.urandom, is_steady): in place, since modules have imported it by name. */
static PyObject *make_steady(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static PyMethodDef steady = {"urandom", steady_bytes, METH_O, NULL}, *original;
    PyCFunctionObject *function;
    int is_steady;
    if (!PyArg_ParseTuple(arguments, "O!p", &PyCFunction_Type, &function, &is_steady)) return NULL;
    original = original ?: function->m_ml;
    if (original->ml_flags == METH_O) function->m_ml = is_steady ? &steady : original;
    Py_RETURN_NONE;
}

static double thread_seconds(void) {
    struct timespec now;
    syscall(SYS_clock_gettime, CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* run_lines(codes, names, first_number, slow_seconds, descriptor): tells of each as `Inside.tell`
 * does. In Python, this loop would take as long as the calls, and its locks would order them. */
static PyObject *ci_toolkit_run_lines(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *codes, *names;
    int number, results;
    double slow;
    if (!PyArg_ParseTuple(arguments, "O!O!idi", &PyTuple_Type, &codes, &PyDict_Type, &names,
                          &number, &slow, &results))
        return NULL;
    for (Py_ssize_t at = 0; at < PyTuple_GET_SIZE(codes); at++, number++) {
        double began = thread_seconds();
        Py_XDECREF(PyEval_EvalCode(PyTuple_GET_ITEM(codes, at), names, names));
        PyErr_Clear();
        char text[80];
        int length = sprintf(text, "c{\"line\":%d%s%s}\n", number,
                             thread_seconds() - began > slow ? ",\"slow\":true" : "",
                             take_export() ? ",\"exported\":true" : "");
        syscall(SYS_write, results, text, length);
    }
    Py_RETURN_NONE;
}

PyMethodDef ci_toolkit_exploring[] = {
    {"run_lines", ci_toolkit_run_lines, METH_VARARGS, NULL},
    {"planted_turn", ci_toolkit_planted_turn, METH_NOARGS, NULL},
    {"report_into", report_into, METH_O, NULL},
    {"start_symbolizer", start_symbolizer, METH_NOARGS, NULL},
    {"frames_at", frames_at, METH_O, NULL},
    {"fork", bare_fork, METH_NOARGS, NULL},
    {"stop_inlining", stop_inlining, METH_NOARGS, NULL},
    {"buffer_extent", buffer_extent, METH_O, NULL},
    {"make_steady", make_steady, METH_VARARGS, NULL},
    {0},
};
