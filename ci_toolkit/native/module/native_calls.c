/* Knows which of a project's operations a call from Python enters, and whether two threads have
 * entered it with nothing ordering them. agent/calls.py names the operations.
 *
 * An operation is known by the address of its code, which changes nothing in the project. Only one
 * that shares its code, or is too small to be instrumented, gets a stub. */
#include "stubs.h"

#include <unwind.h>

#define MOST_OPERATIONS (1 << 16)
#define BUCKETS (1 << 12)
/* A function tells the runtime of its entry within so many bytes. */
#define PROLOGUE 256

static struct operation operations[MOST_OPERATIONS], *_Atomic buckets[BUCKETS];
static atomic_int operation_count;
static atomic_bool has_news, has_reached_more;
static PER_THREAD struct operation *announced;
static PER_THREAD uintptr_t announced_code;

/* The last call stands for all earlier ones, since those were ordered before it. */
static void note_call(struct operation *operation) {
    if (!operation->is_reached) operation->is_reached = true, has_reached_more = true;
    if (operation->is_concurrent) return;
    if (is_unordered(atomic_exchange(&operation->last_call, this_moment())))
        operation->is_concurrent = true, has_news = true;
}

static void announce_call(struct operation *operation, void *code) {
    note_call(operation);
    announced = operation, announced_code = (uintptr_t)code;
}

struct operation *operation_entered(uintptr_t address) {
    for (uintptr_t start = address / PROLOGUE - 1; start <= address / PROLOGUE; start++)
        for (struct operation *one = buckets[start % BUCKETS]; one; one = one->next)
            if (address - one->code < one->size) return note_call(one), one;
    struct operation *operation = announced;
    announced = NULL;
    return address - announced_code < PROLOGUE ? operation : NULL;
}

/* Of the function that starts here, but no more than its prologue can take. */
static int size_of(char *code) {
    int size = 0;
    for (int step = PROLOGUE / 2; code && step; step /= 2)
        if (_Unwind_FindEnclosingFunction(code + size + step) == code) size += step;
    return size;
}

/* entry_of(member, is_setter): the address and size of its code, which are 0 if it has none. */
static PyObject *entry_of(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *member;
    int is_setter;
    if (!PyArg_ParseTuple(arguments, "Op", &member, &is_setter)) return NULL;
    void *code = code_of(member, is_setter);
    return Py_BuildValue("Ni", PyLong_FromVoidPtr(code), size_of(code));
}

/* follow(member, is_setter, by_stub, name, type): gives the operation's number, or None. */
static PyObject *follow(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *member, *name, *type;
    int is_setter, by_stub;
    if (!PyArg_ParseTuple(arguments, "OppUU", &member, &is_setter, &by_stub, &name, &type))
        return NULL;
    if (operation_count >= MOST_OPERATIONS - 1024) Py_RETURN_NONE; /* others may be importing too */
    struct operation *operation = &operations[operation_count++];
    operation->name = Py_NewRef(name), operation->type = Py_NewRef(type);
    operation->code = (uintptr_t)code_of(member, is_setter);
    operation->size = size_of((char *)operation->code);
    /* With the stubs used up, it stays among those that were not seen to run. */
    struct hook hook = {.operation = operation, .announce = announce_call, .is_setter = is_setter};
    if (by_stub && hook_member(member, hook) < 0) return NULL;
    struct operation *_Atomic *bucket = &buckets[operation->code / PROLOGUE % BUCKETS];
    while (!by_stub && !atomic_compare_exchange_weak(bucket, &operation->next, operation)) {
    }
    return PyLong_FromSsize_t(operation - operations);
}

static PyObject *take(atomic_bool *is_news, bool only_concurrent) {
    PyObject *numbers = PyList_New(0);
    int count = atomic_exchange(is_news, false) ? operation_count : 0;
    for (int number = 0; numbers && number < count; number++) {
        if (!(only_concurrent ? operations[number].is_concurrent : operations[number].is_reached))
            continue;
        PyObject *item = PyLong_FromLong(number);
        if (!item || PyList_Append(numbers, item)) Py_CLEAR(numbers);
        Py_XDECREF(item);
    }
    return numbers;
}

/* The numbers of the operations that have run concurrently, if there is a new one among them. */
static PyObject *take_concurrent(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return take(&has_news, true);
}

/* Likewise of those that have run at all. */
static PyObject *take_reached(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return take(&has_reached_more, false);
}

static PyObject *forget_reached(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    for (int number = 0; number < operation_count; number++)
        if (operations[number].is_reached) operations[number].is_reached = false;
    Py_RETURN_NONE;
}

/* In a process with one thread. Whether this runtime lets us tell ordered calls from others. */
static PyObject *can_tell_order(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyBool_FromLong(find_clock());
}

END_UNSEEN

PyMethodDef ci_toolkit_native_calls[] = {
    {"entry_of", entry_of, METH_VARARGS, NULL},
    {"follow", follow, METH_VARARGS, NULL},
    {"take_concurrent", take_concurrent, METH_NOARGS, NULL},
    {"take_reached", take_reached, METH_NOARGS, NULL},
    {"forget_reached", forget_reached, METH_NOARGS, NULL},
    {"can_tell_order", can_tell_order, METH_NOARGS, NULL},
    {0},
};
