/* Lets exploring see the calls that tests make into a project's native code, with their arguments.
 * Python's own hooks give no arguments and know nothing of slots, so the stubs of stubs.c do this.
 * A stub tells of its first few calls in a test. Telling runs Python code, which would order
 * threads and hide their races. So once a test has started a thread, a stub only notes that it was
 * silent. */
#include "stubs.h"

#define CALLS_TOLD 6
#define MOST_ARGUMENTS 16

void __tsan_ignore_thread_begin(void) __attribute__((weak));
void __tsan_ignore_thread_end(void) __attribute__((weak));

static PyObject *before, *after, *origins;
static PyThreadState *listener, *newest_thread;
static int may_order_threads;
static bool is_telling, is_inside, missed_own_calls, missed_others_calls;
static void *outer_frame;

static bool is_listening(void) {
    PyThreadState *thread = PyThreadState_GetUnchecked();
    if (!thread || !listener) return false;
    if (thread != listener) return missed_others_calls = true, false;
    if (is_telling) return false;
    /* What native code calls for its own ends is no call of the test's. */
    if (is_inside && thread->current_frame == outer_frame) return false;
    if (may_order_threads || PyInterpreterState_ThreadHead(thread->interp) == newest_thread)
        return true;
    return missed_own_calls = true, false;
}

/* Whatever goes wrong in there, the test must not notice. */
static PyObject *tell(PyObject *function, PyObject *arguments) {
    int collects = PyGC_Disable();
    is_telling = true;
    PyThreadState_EnterTracing(listener);
    /* This reads arguments that other threads may be changing, which is no race of the test's. */
    if (may_order_threads) __tsan_ignore_thread_begin();
    PyObject *answer = arguments ? PyObject_Call(function, arguments, NULL) : NULL;
    if (may_order_threads) __tsan_ignore_thread_end();
    Py_XDECREF(arguments);
    PyErr_Clear();
    PyThreadState_LeaveTracing(listener);
    is_telling = false;
    if (collects) PyGC_Enable();
    return answer;
}

/* (token, variant, first argument, other arguments, names of the last of those or a dict) */
static PyObject *describe(struct hook *hook, word *w) {
    PyObject *self = (PyObject *)w[0], *names = NULL, *own[2], **items = own, *index = NULL;
    Py_ssize_t count = 0;
    int variant = hook->is_setter;
    switch (hook->layout) {
    case OBJECTS_1:
    case OBJECTS_2:
    case OBJECTS_3:
        for (; count < hook->layout - OBJECTS_1 && w[count + 1]; count++)
            own[count] = (PyObject *)w[count + 1];
        break;
    case COMPARISON:
        own[count++] = (PyObject *)w[1];
        variant = (int)w[2];
        break;
    case INDEX:
    case INDEX_AND_OBJECT:
        if (!(own[count++] = index = PyLong_FromSsize_t(w[1]))) return NULL;
        if (hook->layout == INDEX_AND_OBJECT && w[2]) own[count++] = (PyObject *)w[2];
        break;
    case TUPLE:
    case TUPLE_AND_DICT:
        if (w[1]) items = &PyTuple_GET_ITEM(w[1], 0), count = PyTuple_GET_SIZE(w[1]);
        if (hook->layout == TUPLE_AND_DICT) names = (PyObject *)w[2];
        break;
    default:
        w += hook->layout == CLASS_AND_ARRAY;
        if (hook->layout != ARRAY) names = (PyObject *)w[3];
        items = (PyObject **)w[1];
        count = PyVectorcall_NARGS(w[2]) + (names ? PyTuple_GET_SIZE(names) : 0);
    }
    /* An object that is being freed must not be counted again. */
    bool is_sound = count <= MOST_ARGUMENTS && (!self || Py_REFCNT(self));
    for (Py_ssize_t at = 0; is_sound && at < count; at++) is_sound = Py_REFCNT(items[at]);
    PyObject *rest = is_sound ? PyTuple_New(count) : NULL;
    for (Py_ssize_t at = 0; rest && at < count; at++)
        PyTuple_SET_ITEM(rest, at, Py_NewRef(items[at]));
    Py_XDECREF(index);
    if (!rest) return NULL;
    return Py_BuildValue("OiONO", hook->token, variant, self ?: Py_None, rest, names ?: Py_None);
}

/* Origins go by address, so that no object is kept alive. This one is new at its address. */
static void forget(PyObject *object) {
    PyObject *address = PyLong_FromVoidPtr(object);
    if (address) PyDict_Pop(origins, address, NULL);
    Py_XDECREF(address);
    PyErr_Clear();
}

static bool call_and_tell(struct hook *hook, word *w, word *result) {
    if (!is_listening() || PyErr_Occurred()) return false;
    PyObject *call = hook->told++ < CALLS_TOLD ? tell(before, describe(hook, w)) : NULL;
    /* An answer that can be called takes the process over, with the test's objects as they are. */
    if (call && PyCallable_Check(call) && !PyObject_CallNoArgs(call))
        Py_FatalError("exploring failed");
    void *earlier_frame = outer_frame;
    bool was_inside = is_inside;
    outer_frame = listener->current_frame, is_inside = true;
    *result = hook->original(w[0], w[1], w[2], w[3], w[4], 0);
    outer_frame = earlier_frame, is_inside = was_inside;
    PyObject *object = hook->gives_status ? Py_None : (PyObject *)*result;
    if (object && !PyErr_Occurred()) {
        if (hook->makes_objects && Py_REFCNT(object) == 1) forget(object);
        if (call && call != Py_None && is_listening()) {
            PyObject *is_native = tell(after, PyTuple_Pack(2, call, object));
            hook->makes_objects |= is_native == Py_True;
            Py_XDECREF(is_native);
        }
    }
    Py_XDECREF(call);
    return true;
}

/* hook(member, token): false for a function that has no entry point of its own. */
static PyObject *hook(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *member, *token;
    if (!PyArg_ParseTuple(arguments, "OO", &member, &token)) return NULL;
    int status =
        hook_member(member, (struct hook){.token = Py_NewRef(token), .take_call = call_and_tell});
    return status < 0 ? NULL : PyBool_FromLong(status);
}

/* listen(before, after, origins, may_order_threads): in this thread, with each count at zero. */
static PyObject *listen_to_calls(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static PyObject *kept;
    if (!PyArg_ParseTuple(arguments, "OOO!p", &before, &after, &PyDict_Type, &origins,
                          &may_order_threads))
        return NULL;
    missed_own_calls = missed_others_calls = false;
    Py_XSETREF(kept, Py_NewRef(arguments));
    listener = PyThreadState_Get();
    newest_thread = PyInterpreterState_ThreadHead(listener->interp);
    for (int number = 0; number < hook_count; number++) hooks[number].told = 0;
    Py_RETURN_NONE;
}

/* Gives whether calls were missed in this thread, and whether in others. */
static PyObject *stop_listening(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    listener = NULL;
    return PyTuple_Pack(2, missed_own_calls ? Py_True : Py_False,
                        missed_others_calls ? Py_True : Py_False);
}

END_UNSEEN

PyMethodDef ci_toolkit_learning[] = {
    {"hook", hook, METH_VARARGS, NULL},
    {"listen", listen_to_calls, METH_VARARGS, NULL},
    {"stop_listening", stop_listening, METH_NOARGS, NULL},
    {0},
};
