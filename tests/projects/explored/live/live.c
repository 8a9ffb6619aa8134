/* Each race lies behind something that only a test's real call has. */
#include <Python.h>
#include <sys/mman.h>

#include "count.h"

#define FUNCTION(name) static PyObject *name(PyObject *self, PyObject *argument)
#define TEXT(name) const char *name = PyUnicode_AsUTF8(argument); if (!name) return NULL

long second_names, documents, magic_files, accepted, refusals, overrides, foreign_calls, freed;

FUNCTION(by_name) {
    TEXT(name);
    if (!strcmp(name, "zstandard")) COUNT(second_names);
    Py_RETURN_NONE;
}

FUNCTION(by_document) {
    TEXT(text);
    if (strlen(text) > 5000 && text[strlen(text) - 1] == '}') COUNT(documents);
    Py_RETURN_NONE;
}

FUNCTION(by_file) {
    TEXT(path);
    FILE *file = fopen(path, "r");
    if (!file) return PyErr_SetFromErrno(PyExc_OSError);
    if (fgetc(file) == '%') COUNT(magic_files);
    fclose(file);
    Py_RETURN_NONE;
}

FUNCTION(by_callback) {
    PyObject *answer = PyObject_CallFunction(argument, "s", "ripe");
    if (answer == Py_Ellipsis) COUNT(accepted);
    return answer;
}

FUNCTION(by_raising) {
    TEXT(text);
    if (strcmp(text, "forbidden")) Py_RETURN_NONE;
    COUNT(refusals);
    return PyErr_Format(PyExc_ValueError, "forbidden");
}

long by_ctypes(void) { return COUNT(foreign_calls); }

FUNCTION(by_libc) {
    char words[] = "one two";
#ifdef CORRECTED
    char *rest;
    strtok_r(words, " ", &rest);
#else
    strtok(words, " ");
#endif
    Py_RETURN_NONE;
}

typedef struct {
    PyObject_HEAD
    long size, spilled;
    PyObject *owner;
} Shelf;

static PyObject *by_state(Shelf *self, PyObject *unused) {
    if (__atomic_add_fetch(&self->size, 1, __ATOMIC_RELAXED) > 24) COUNT(self->spilled);
    Py_RETURN_NONE;
}

FUNCTION(by_subclass) {
    if (PyObject_HasAttrString(self, "discount")) COUNT(overrides);
    Py_RETURN_NONE;
}

static PyObject *by_unready_type(Shelf *cursor) {
    if (__atomic_add_fetch(&cursor->size, 1, __ATOMIC_RELAXED) > 9) return NULL;
    return PyLong_FromLong(COUNT(((Shelf *)cursor->owner)->spilled));
}

static void drop_cursor(Shelf *cursor) {
    Py_DECREF(cursor->owner);
    PyObject_Free(cursor);
}

static PyTypeObject Cursor = {PyVarObject_HEAD_INIT(&PyType_Type, 0) "live.Cursor", sizeof(Shelf),
                              .tp_dealloc = (destructor)drop_cursor, .tp_iter = PyObject_SelfIter,
                              .tp_iternext = (iternextfunc)by_unready_type};

FUNCTION(walk) {
    Shelf *cursor = PyObject_New(Shelf, &Cursor);
    cursor->size = 0, cursor->owner = Py_NewRef(self);
    return (PyObject *)cursor;
}

static PyTypeObject ShelfType = {
    PyVarObject_HEAD_INIT(NULL, 0) "live.Shelf", sizeof(Shelf), .tp_new = PyType_GenericNew,
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_methods = (PyMethodDef[]){{"by_state", (PyCFunction)by_state, METH_NOARGS},
                                  {"by_subclass", by_subclass, METH_NOARGS},
                                  {"walk", walk, METH_NOARGS},
                                  {NULL}}};

static void by_destructor(PyObject *self) {
    COUNT(freed);
    PyObject_Free(self);
}

static PyTypeObject Token = {PyVarObject_HEAD_INIT(NULL, 0) "live.Token", sizeof(PyObject),
                             .tp_new = PyType_GenericNew, .tp_dealloc = by_destructor};

/* Correct. It leaves a mark on all that a test has open, which no explored call may add to. */
FUNCTION(mark) {
    int file, socket;
    Py_buffer shared;
    if (!PyArg_ParseTuple(argument, "iiw*", &file, &socket, &shared)) return NULL;
    __atomic_add_fetch((char *)shared.buf, 1, __ATOMIC_RELAXED);
    PyBuffer_Release(&shared);
    return PyLong_FromLong(write(file, "x", 1) + write(socket, "x", 1));
}

static int execute(PyObject *module) {
    return PyModule_AddType(module, &ShelfType) || PyModule_AddType(module, &Token) ? -1 : 0;
}

#define WITH_ONE(name) {#name, name, METH_O}
static PyMethodDef functions[] = {
    WITH_ONE(by_name),    WITH_ONE(by_document),             WITH_ONE(by_file),
    WITH_ONE(by_callback), WITH_ONE(by_raising), {"by_libc", by_libc, METH_NOARGS},
    {"mark", mark, METH_VARARGS}, {NULL}};
static PyModuleDef_Slot slots[] = {{Py_mod_exec, execute}, {Py_mod_gil, Py_MOD_GIL_NOT_USED}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "live", .m_methods = functions, .m_slots = slots};

PyMODINIT_FUNC PyInit_live(void) { return PyModuleDef_Init(&definition); }
