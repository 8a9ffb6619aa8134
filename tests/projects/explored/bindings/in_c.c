#include <Python.h>
#include <stdatomic.h>

static long issued, table;
static atomic_long safely_issued;
static long safe_table;
static PyMutex table_lock;

static PyObject *racy_ticket(PyObject *module, PyObject *unused) {
    issued++;
    Py_RETURN_NONE;
}
static PyObject *safe_ticket(PyObject *module, PyObject *unused) { return PyLong_FromLong(++safely_issued); }

static PyObject *racy_lookup(PyObject *module, PyObject *unused) {
    if (!table) table = 7;
    return PyLong_FromLong(table);
}

static PyObject *safe_lookup(PyObject *module, PyObject *unused) {
    PyMutex_Lock(&table_lock);
    if (!safe_table) safe_table = 7;
    PyMutex_Unlock(&table_lock);
    return PyLong_FromLong(safe_table);
}

static long count_true(PyObject *list) {
    long count = 0;
    for (Py_ssize_t at = 0; at < PyList_GET_SIZE(list); at++) count += PyList_GET_ITEM(list, at) == Py_True;
    return count;
}

static PyObject *racy_count(PyObject *module, PyObject *arguments) {
    PyObject *list;
    return PyArg_ParseTuple(arguments, "O!", &PyList_Type, &list) ? PyLong_FromLong(count_true(list)) : NULL;
}

static PyObject *safe_count(PyObject *module, PyObject *arguments) {
    PyObject *list;
    long count;
    if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &list)) return NULL;
    Py_BEGIN_CRITICAL_SECTION(list);
    count = count_true(list);
    Py_END_CRITICAL_SECTION();
    return PyLong_FromLong(count);
}

typedef struct {
    PyObject_HEAD
    long level, slots[2];
} Box;

typedef struct {
    PyObject_HEAD
    Box *box;
    long position;
} Cursor;

/* Both types come from this text. Only the guard differs. */
#define DEFINE_BOX(Name, name, BEGIN, END)                                                       \
    static PyTypeObject Name##Box, Name##Cursor;                                                 \
    static PyObject *name##_tune(Box *self, PyObject *arguments, PyObject *named) {              \
        static char *names[] = {"mode", "level", NULL};                                          \
        const char *mode;                                                                        \
        long level;                                                                              \
        if (!PyArg_ParseTupleAndKeywords(arguments, named, "s$l", names, &mode, &level)) return NULL; \
        if (strcmp(mode, "turbo")) return PyErr_Format(PyExc_ValueError, "no such mode");        \
        BEGIN(self); self->level = level; END();                                                 \
        Py_RETURN_NONE;                                                                          \
    }                                                                                            \
    static PyObject *name##_level(Box *self, void *unused) {                                     \
        long level;                                                                              \
        BEGIN(self); level = self->level; END();                                                 \
        return PyLong_FromLong(level);                                                           \
    }                                                                                            \
    static int name##_store(Box *self, PyObject *key, PyObject *value) {                         \
        long place = PyLong_AsLong(key) - 700, number = value ? PyLong_AsLong(value) : 0;        \
        if (PyErr_Occurred()) return -1;                                                         \
        if (place < 0 || place > 1) return PyErr_SetObject(PyExc_KeyError, key), -1;             \
        BEGIN(self); self->slots[place] = number; END();                                         \
        return 0;                                                                                \
    }                                                                                            \
    static PyObject *name##_iter(Box *self) {                                                    \
        Cursor *cursor = PyObject_New(Cursor, &Name##Cursor);                                    \
        if (cursor) cursor->box = (Box *)Py_NewRef(self), cursor->position = 0;                  \
        return (PyObject *)cursor;                                                               \
    }                                                                                            \
    static PyObject *name##_next(Cursor *self) {                                                 \
        long position, number;                                                                   \
        BEGIN(self); position = self->position++; END();                                         \
        if (position > 1) return NULL;                                                           \
        BEGIN(self->box); number = self->box->slots[position]; END();                            \
        return PyLong_FromLong(number);                                                          \
    }                                                                                            \
    static PyObject *name##_peek(PyObject *module, PyObject *arguments) {                        \
        Box *box;                                                                                \
        long level;                                                                              \
        if (!PyArg_ParseTuple(arguments, "O!", &SafeBox, &box)) return NULL;                     \
        BEGIN(box); level = box->level; END();                                                   \
        return PyLong_FromLong(level);                                                           \
    }                                                                                            \
    static const PyMappingMethods name##_mapping = {.mp_ass_subscript = (objobjargproc)name##_store}; \
    static PyTypeObject Name##Box = {                                                            \
        PyVarObject_HEAD_INIT(NULL, 0) "in_c." #Name "Box", sizeof(Box),                         \
        .tp_new = PyType_GenericNew,                                                             \
        .tp_iter = (getiterfunc)name##_iter,                                                     \
        .tp_as_mapping = (PyMappingMethods *)&name##_mapping,                                    \
        .tp_getset = (PyGetSetDef[]){{"level", (getter)name##_level}, {NULL}},                   \
        .tp_methods = (PyMethodDef[]){                                                           \
            {"tune", (PyCFunction)name##_tune, METH_VARARGS | METH_KEYWORDS}, {NULL}},           \
    };                                                                                           \
    static PyTypeObject Name##Cursor = {                                                         \
        PyVarObject_HEAD_INIT(NULL, 0) "in_c." #Name "Cursor", sizeof(Cursor),                   \
        .tp_dealloc = (destructor)free_cursor,                                                   \
        .tp_iter = PyObject_SelfIter,                                                            \
        .tp_iternext = (iternextfunc)name##_next,                                                \
    };

static void free_cursor(Cursor *self) {
    Py_DECREF(self->box);
    PyObject_Free(self);
}

#define UNGUARDED(...)
DEFINE_BOX(Safe, safe, Py_BEGIN_CRITICAL_SECTION, Py_END_CRITICAL_SECTION)
DEFINE_BOX(Racy, racy, UNGUARDED, UNGUARDED)

static int execute(PyObject *module) {
    return PyType_Ready(&SafeCursor) || PyType_Ready(&RacyCursor) || PyModule_AddType(module, &SafeBox)
           || PyModule_AddType(module, &RacyBox);
}

#define TWINS(name, flags) {"racy_" #name, racy_##name, flags}, {"safe_" #name, safe_##name, flags}
static PyMethodDef functions[] = {
    TWINS(ticket, METH_NOARGS), TWINS(lookup, METH_NOARGS), TWINS(count, METH_VARARGS),
    TWINS(peek, METH_VARARGS), {NULL},
};
static PyModuleDef_Slot slots[] = {{Py_mod_exec, execute}, {Py_mod_gil, Py_MOD_GIL_NOT_USED}, {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "in_c", .m_methods = functions, .m_slots = slots};

PyMODINIT_FUNC PyInit_in_c(void) { return PyModuleDef_Init(&definition); }
