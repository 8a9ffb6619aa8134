/* Reports that are easy to misjudge, each beside its twin. */
#include <Python.h>
#include <iconv.h>
#include <pwd.h>
#include <time.h>

long *pen_new(void), pen_stroke(long *handle), pen_serial(void);

typedef struct {
    PyObject_HEAD
    long number, *handle;
    char *cells;
    PyObject *words;
} Thing;

#define METHOD(name, ...)                                    \
    static PyObject *name(Thing *self, PyObject *argument) { \
        volatile long result = 0;                            \
        __VA_ARGS__;                                         \
        return PyErr_Occurred() ? NULL : PyLong_FromLong(result); \
    }
#define LOCKED(name, ...) \
    METHOD(name, Py_BEGIN_CRITICAL_SECTION(self); __VA_ARGS__; Py_END_CRITICAL_SECTION())
#define ENTRY(name, flags) {#name, (PyCFunction)name, flags}
#define METHODS(...) .tp_methods = (PyMethodDef[]){__VA_ARGS__, {NULL}}
#define TYPE(Name, ...) \
    static PyTypeObject Name = {PyVarObject_HEAD_INIT(NULL, 0) "judged." #Name, sizeof(Thing), __VA_ARGS__};
#define CONSTRUCTOR(name, ...)                                                     \
    static PyObject *name(PyTypeObject *type, PyObject *unused, PyObject *named) { \
        Thing *self = (Thing *)type->tp_alloc(type, 0);                            \
        if (self) __VA_ARGS__;                                                     \
        return (PyObject *)self;                                                   \
    }

/* The C library has locks of its own, but none for the one result of localtime. */
static const time_t noon = 43200;
METHOD(stamp, result = mktime(&(struct tm){.tm_year = 100, .tm_mday = 1}))
METHOD(zone, struct tm local; tzset(); localtime_r(&noon, &local); result = local.tm_zone[0])
METHOD(convert, iconv_close(iconv_open("UTF-16", "ISO-8859-2")))
METHOD(user, struct passwd one, *found; char text[999]; getpwuid_r(0, &one, text, 999, &found))
METHOD(hour, result = localtime(&noon)->tm_hour)

/* There is one Lexicon, and one thread can spoil it for every later call. */
static PyObject *lexicon;
static PyObject *standard(PyObject *module, PyObject *unused) { return Py_NewRef(lexicon); }
LOCKED(knows, result = PyDict_Contains(self->words, argument))
LOCKED(spoil, self->words = Py_None)
TYPE(Lexicon, METHODS(ENTRY(knows, METH_O), ENTRY(spoil, METH_NOARGS)))

/* A Table reaches the races of a Key and of a Coin, by a slot and by itself. */
static Py_hash_t key_hash(Thing *self) { return self->number ? self->number : (self->number = 7); }
TYPE(Key, .tp_new = PyType_GenericNew, .tp_hash = (hashfunc)key_hash)
LOCKED(value, result = 1)
TYPE(Coin, .tp_new = PyType_GenericNew, .tp_flags = Py_TPFLAGS_BASETYPE, METHODS(ENTRY(value, METH_NOARGS)))
METHOD(put, PyObject_Hash(argument); result = ++self->number)
METHOD(toss, if (PyObject_TypeCheck(argument, &Coin)) result = ++((Thing *)argument)->number)
TYPE(Table, .tp_new = PyType_GenericNew, METHODS(ENTRY(put, METH_O), ENTRY(toss, METH_O)))

/* A Canvas paints past its own block. An Easel stays in it, but all of them share a palette. */
static char *palette;
CONSTRUCTOR(canvas_new, self->cells = calloc(10000, 1))
LOCKED(paint, for (int at = 0; at < 10300; at += 4) self->cells[at] = 1)
TYPE(Canvas, .tp_new = canvas_new, METHODS(ENTRY(paint, METH_NOARGS)))
CONSTRUCTOR(easel_new, self->cells = calloc(5000, 1))
LOCKED(sketch, for (int at = 0; at < 5000; at += 4) self->cells[at] = 1)
LOCKED(mix, palette[0]++)
TYPE(Easel, .tp_new = easel_new, METHODS(ENTRY(sketch, METH_NOARGS), ENTRY(mix, METH_NOARGS)))

/* A Pen lets two threads into the library's handle, and a Quill does not. */
CONSTRUCTOR(pen_make, self->handle = pen_new())
METHOD(stroke, result = pen_stroke(self->handle))
TYPE(Pen, .tp_new = pen_make, METHODS(ENTRY(stroke, METH_NOARGS)))
LOCKED(scratch, result = pen_stroke(self->handle))
METHOD(serial, result = pen_serial())
TYPE(Quill, .tp_new = pen_make, METHODS(ENTRY(scratch, METH_NOARGS), ENTRY(serial, METH_NOARGS)))

static PyMethodDef functions[] = {
    ENTRY(stamp, METH_NOARGS), ENTRY(zone, METH_NOARGS), ENTRY(convert, METH_NOARGS),
    ENTRY(user, METH_NOARGS),  ENTRY(hour, METH_NOARGS), ENTRY(standard, METH_NOARGS), {NULL},
};

static int fill(PyObject *module) {
    PyTypeObject *types[] = {&Lexicon, &Key, &Coin, &Table, &Canvas, &Easel, &Pen, &Quill};
    for (size_t at = 0; at < Py_ARRAY_LENGTH(types); at++)
        if (PyModule_AddType(module, types[at])) return -1;
    palette = calloc(5000, 1);
    lexicon = PyType_GenericAlloc(&Lexicon, 0);
    ((Thing *)lexicon)->words = PyDict_New();
    return 0;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, fill}, {Py_mod_gil, Py_MOD_GIL_NOT_USED}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "judged", NULL, 0, functions, slots};
PyMODINIT_FUNC PyInit_judged(void) { return PyModuleDef_Init(&definition); }
