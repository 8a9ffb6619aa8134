/* A page has a lock of its own, and its view has another. Both export the same bytes. */
#include <Python.h>

typedef struct {
    PyObject_HEAD
    PyObject *base;
    char *bytes, own[8];
} Page;

static PyObject *new_page(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    Page *base = NULL, *self;
    if (!PyArg_ParseTuple(arguments, "|O!", type, &base)) return NULL;
    if (!(self = (Page *)type->tp_alloc(type, 0))) return NULL;
    self->base = Py_XNewRef(base);
    self->bytes = base ? base->bytes : self->own;
    return (PyObject *)self;
}

static void free_page(Page *self) {
    Py_XDECREF(self->base);
    Py_TYPE(self)->tp_free(self);
}

static int get_buffer(Page *self, Py_buffer *view, int flags) {
    return PyBuffer_FillInfo(view, (PyObject *)self, self->bytes, sizeof self->own, 0, flags);
}

static PyObject *stamp(Page *self, PyObject *unused) {
#ifdef CORRECTED
    Py_BEGIN_CRITICAL_SECTION(self);
    self->bytes[0]++;
    Py_END_CRITICAL_SECTION();
#else
    self->bytes[0]++;
#endif
    Py_RETURN_NONE;
}

static PyTypeObject PageType = {
    PyVarObject_HEAD_INIT(NULL, 0) "views.Page", sizeof(Page), .tp_new = new_page,
    .tp_dealloc = (destructor)free_page, .tp_as_buffer = &(PyBufferProcs){(getbufferproc)get_buffer},
    .tp_methods = (PyMethodDef[]){{"stamp", (PyCFunction)stamp, METH_NOARGS}, {NULL}}};

static int execute(PyObject *module) { return PyModule_AddType(module, &PageType); }

static PyModuleDef_Slot slots[] = {{Py_mod_exec, execute}, {Py_mod_gil, Py_MOD_GIL_NOT_USED}, {0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "views", .m_slots = slots};

PyMODINIT_FUNC PyInit_views(void) { return PyModuleDef_Init(&definition); }
