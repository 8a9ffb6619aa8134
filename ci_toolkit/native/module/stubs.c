/* Finds the code behind a project's method, slot or attribute, and puts a stub in front of it.
 * Types and functions stay the same objects. A stub ends in a jump: it orders nothing, and shows in
 * no stack. */
#include "stubs.h"

#include <dlfcn.h>
#include <stddef.h>

#define MOST_HOOKS 4096

static struct hook hooks[MOST_HOOKS];
static int hook_count;
#define AT(field) ((int)offsetof(PyHeapTypeObject, field))
static PyObject *watched;
static bool was_exported;

__attribute__((noinline)) static word dispatch(word a, word b, word c, word d, word e,
                                               word number) {
    struct hook *hook = &hooks[number];
    if (hook->operation) hook->announce(hook->operation, hook->original);
    if (hook->slot == AT(as_buffer.bf_getbuffer)) was_exported |= (PyObject *)a == watched;
    __attribute__((musttail)) return hook->original(a, b, c, d, e, 0);
}

#define EACH_16(m, n)                                                              \
    m(n##0) m(n##1) m(n##2) m(n##3) m(n##4) m(n##5) m(n##6) m(n##7) m(n##8) m(n##9) \
    m(n##a) m(n##b) m(n##c) m(n##d) m(n##e) m(n##f)
#define EACH_256(m, n)                                                                      \
    EACH_16(m, n##0) EACH_16(m, n##1) EACH_16(m, n##2) EACH_16(m, n##3) EACH_16(m, n##4)    \
    EACH_16(m, n##5) EACH_16(m, n##6) EACH_16(m, n##7) EACH_16(m, n##8) EACH_16(m, n##9)    \
    EACH_16(m, n##a) EACH_16(m, n##b) EACH_16(m, n##c) EACH_16(m, n##d) EACH_16(m, n##e)    \
    EACH_16(m, n##f)
#define EACH_STUB(m)                                                                        \
    EACH_256(m, 0x0) EACH_256(m, 0x1) EACH_256(m, 0x2) EACH_256(m, 0x3) EACH_256(m, 0x4)    \
    EACH_256(m, 0x5) EACH_256(m, 0x6) EACH_256(m, 0x7) EACH_256(m, 0x8) EACH_256(m, 0x9)    \
    EACH_256(m, 0xa) EACH_256(m, 0xb) EACH_256(m, 0xc) EACH_256(m, 0xd) EACH_256(m, 0xe)    \
    EACH_256(m, 0xf)
#define DEFINE_STUB(n)                                                          \
    static word stub_##n(word a, word b, word c, word d, word e, word Py_UNUSED(f)) { \
        __attribute__((musttail)) return dispatch(a, b, c, d, e, n);            \
    }
#define NAME_STUB(n) stub_##n,
EACH_STUB(DEFINE_STUB)
static code *const stubs[] = {EACH_STUB(NAME_STUB)};

static struct hook *hook_at(void *function) {
    for (int number = 0; number < hook_count; number++)
        if (stubs[number] == function) return &hooks[number];
    return NULL;
}

/* The interpreter compares slots, so those that were equal get the same stub. */
static void *stub_for(void *function, struct hook hook) {
    struct hook *known = hook_at(function);
    for (int number = 0; !known && hook.slot && number < hook_count; number++)
        if (hooks[number].original == function && hooks[number].slot == hook.slot)
            known = &hooks[number];
    if (known) {
        if (!known->operation) known->announce = hook.announce, known->operation = hook.operation;
        return stubs[known - hooks];
    }
    if (!function || hook_count == MOST_HOOKS) return function;
    hook.original = function;
    hooks[hook_count] = hook;
    return stubs[hook_count++];
}

/* Tables may lie in read-only memory, and may be shared. A copy lives as long as the process. */
static void *copy_of(const void *table, size_t size) {
    void *copy = malloc(size);
    if (!copy) Py_FatalError("out of memory");
    return memcpy(copy, table, size);
}

static void **slot_in(PyTypeObject *type, int slot) {
    const struct {
        int start, size;
        void **table;
    } parts[] = {
        {AT(as_buffer), sizeof(PyBufferProcs), (void **)&type->tp_as_buffer},
        {AT(as_sequence), sizeof(PySequenceMethods), (void **)&type->tp_as_sequence},
        {AT(as_mapping), sizeof(PyMappingMethods), (void **)&type->tp_as_mapping},
        {AT(as_number), sizeof(PyNumberMethods), (void **)&type->tp_as_number},
        {AT(as_async), sizeof(PyAsyncMethods), (void **)&type->tp_as_async},
    };
    for (size_t at = 0; at < Py_ARRAY_LENGTH(parts); at++) {
        if (slot < parts[at].start) continue;
        void **table = parts[at].table;
        if (*table && *table != (char *)type + parts[at].start)
            *table = copy_of(*table, parts[at].size);
        return *table ? (void **)((char *)*table + slot - parts[at].start) : NULL;
    }
    return (void **)((char *)type + slot);
}

/* The interpreter goes by which function these hold, or calls them for its own ends. */
static bool can_hook(int slot) {
    return slot != AT(ht_type.tp_descr_get) && slot != AT(ht_type.tp_finalize)
           && slot < AT(as_buffer);
}

/* In the type and in all that inherit the function. */
static int hook_slot(PyTypeObject *type, void *function, struct hook hook) {
    void **slot = slot_in(type, hook.slot);
    if (slot && *slot == function) *slot = stub_for(function, hook);
    PyObject *heirs = PyObject_CallMethod((PyObject *)&PyType_Type, "__subclasses__", "O", type);
    int status = heirs ? 0 : -1;
    for (Py_ssize_t at = 0; !status && at < PyList_GET_SIZE(heirs); at++)
        status = hook_slot((PyTypeObject *)PyList_GET_ITEM(heirs, at), function, hook);
    Py_XDECREF(heirs);
    return status;
}

static void hook_method(PyMethodDef **method, struct hook hook) {
    *method = copy_of(*method, sizeof **method);
    (*method)->ml_meth = stub_for((*method)->ml_meth, hook);
}

static bool is_method(PyObject *member) {
    return Py_IS_TYPE(member, &PyMethodDescr_Type) || Py_IS_TYPE(member, &PyClassMethodDescr_Type);
}

/* Where the functions of Cython and nanobind keep their entry point. */
static void **vectorcall_of(PyObject *member) {
    Py_ssize_t offset = Py_TYPE(member)->tp_vectorcall_offset;
    void **entry = offset > 0 ? (void **)((char *)member + offset) : NULL;
    return entry && *entry ? entry : NULL;
}

/* The slot by which a type makes its instances with code of its own, or 0. */
static int making_slot(PyTypeObject *type) {
    int slot = type->tp_vectorcall ? AT(ht_type.tp_vectorcall) : AT(ht_type.tp_new);
    void *function = *slot_in(type, slot);
    Dl_info ours, theirs;
    bool is_own = function && dladdr(function, &ours) && dladdr(PyType_Ready, &theirs)
                  && ours.dli_fbase != theirs.dli_fbase
                  && function != *slot_in(type->tp_base, slot);
    return is_own ? slot : 0;
}

/* Of a function, a descriptor, or a type for the making of its instances. Gives 0 if the member has
 * no entry point, and -1 for an exception. */
int hook_member(PyObject *member, struct hook hook) {
    if (PyType_Check(member)) {
        PyTypeObject *type = (PyTypeObject *)member;
        hook.slot = making_slot(type);
        if (hook.slot && hook_slot(type, *slot_in(type, hook.slot), hook)) return -1;
    } else if (PyCFunction_Check(member)) {
        hook_method(&((PyCFunctionObject *)member)->m_ml, hook);
    } else if (is_method(member)) {
        hook_method(&((PyMethodDescrObject *)member)->d_method, hook);
    } else if (Py_IS_TYPE(member, &PyGetSetDescr_Type)) {
        PyGetSetDef **pair = &((PyGetSetDescrObject *)member)->d_getset;
        *pair = copy_of(*pair, sizeof **pair);
        if (hook.is_setter)
            (*pair)->set = stub_for((*pair)->set, hook);
        else
            (*pair)->get = stub_for((*pair)->get, hook);
    } else if (Py_IS_TYPE(member, &PyWrapperDescr_Type)) {
        PyWrapperDescrObject *wrapper = (PyWrapperDescrObject *)member;
        hook.slot = wrapper->d_base->offset;
        if (!can_hook(hook.slot)) return 1;
        if (hook_slot(PyDescr_TYPE(wrapper), wrapper->d_wrapped, hook)) return -1;
        wrapper->d_wrapped = stub_for(wrapper->d_wrapped, hook);
    } else if (vectorcall_of(member)) {
        *vectorcall_of(member) = stub_for(*vectorcall_of(member), hook);
    } else {
        return 0;
    }
    return 1;
}

/* What `hook_member` would put a stub in front of. */
void *code_of(PyObject *member, bool is_setter) {
    void *address = NULL;
    if (PyType_Check(member)) {
        int slot = making_slot((PyTypeObject *)member);
        address = slot ? *slot_in((PyTypeObject *)member, slot) : NULL;
    } else if (PyCFunction_Check(member)) {
        address = ((PyCFunctionObject *)member)->m_ml->ml_meth;
    } else if (is_method(member)) {
        address = ((PyMethodDescrObject *)member)->d_method->ml_meth;
    } else if (Py_IS_TYPE(member, &PyGetSetDescr_Type)) {
        PyGetSetDef *pair = ((PyGetSetDescrObject *)member)->d_getset;
        address = is_setter ? (void *)pair->set : (void *)pair->get;
    } else if (Py_IS_TYPE(member, &PyWrapperDescr_Type)) {
        address = ((PyWrapperDescrObject *)member)->d_wrapped;
    } else if (vectorcall_of(member)) {
        address = *vectorcall_of(member);
    }
    struct hook *hook = hook_at(address);
    return hook ? (void *)hook->original : address;
}

/* The file that holds the code of a function or descriptor, or that of a type's own destructor. */
static PyObject *library_of(PyObject *Py_UNUSED(module), PyObject *member) {
    if (Py_IS_TYPE(member, &PyMemberDescr_Type)) member = (PyObject *)PyDescr_TYPE(member);
    void *address;
    if (PyType_Check(member)) {
        PyTypeObject *type = (PyTypeObject *)member;
        address = type->tp_flags & Py_TPFLAGS_HEAPTYPE ? (void *)type->tp_dealloc : type;
    } else if (!(address = code_of(member, false) ?: code_of(member, true))) {
        struct hook *hook = hook_at(Py_TYPE(member)->tp_call);
        address = hook ? (void *)hook->original : (void *)Py_TYPE(member)->tp_call;
    }
    Dl_info found;
    bool is_found = address && dladdr(address, &found) && found.dli_fname;
    return PyUnicode_DecodeFSDefault(is_found ? found.dli_fname : "");
}

static PyObject *is_settable(PyObject *Py_UNUSED(module), PyObject *member) {
    if (Py_IS_TYPE(member, &PyMemberDescr_Type))
        return PyBool_FromLong(!(((PyMemberDescrObject *)member)->d_member->flags & Py_READONLY));
    return PyBool_FromLong(Py_IS_TYPE(member, &PyGetSetDescr_Type)
                           && ((PyGetSetDescrObject *)member)->d_getset->set);
}

/* Tells the classes that a `class` statement made, given one of them. */
static PyObject *traverse_alike(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyTypeObject *one, *other;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyType_Type, &one, &PyType_Type, &other)) return NULL;
    return PyBool_FromLong(one->tp_traverse == other->tp_traverse);
}

/* slot_like(type, wrapper): another type's wrapper, but for this type's slot. None if it is empty.
 */
static PyObject *slot_like(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyTypeObject *type;
    PyWrapperDescrObject *model;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyType_Type, &type, &PyWrapperDescr_Type, &model))
        return NULL;
    void *code = *slot_in(type, model->d_base->offset);
    return code ? PyDescr_NewWrapper(type, model->d_base, code) : Py_None;
}

/* Whether the watched object has given out its buffer since this was last asked. */
bool take_export(void) {
    bool answer = was_exported;
    was_exported = false;
    return answer;
}

static PyObject *has_exported(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return take_export() ? Py_True : Py_False;
}

static PyObject *watch_buffer(PyObject *Py_UNUSED(module), PyObject *object) {
    PyBufferProcs *procs = Py_TYPE(object)->tp_as_buffer;
    if (procs && procs->bf_getbuffer && !hook_at(procs->bf_getbuffer)) {
        struct hook hook = {.slot = AT(as_buffer.bf_getbuffer)};
        void **slot = slot_in(Py_TYPE(object), hook.slot);
        *slot = stub_for(*slot, hook);
    }
    watched = object, was_exported = false;
    return Py_None;
}

END_UNSEEN

PyMethodDef ci_toolkit_stubs[] = {
    {"library_of", library_of, METH_O, NULL},
    {"is_settable", is_settable, METH_O, NULL},
    {"traverse_alike", traverse_alike, METH_VARARGS, NULL},
    {"slot_like", slot_like, METH_VARARGS, NULL},
    {"has_exported", has_exported, METH_NOARGS, NULL},
    {"watch_buffer", watch_buffer, METH_O, NULL},
    {0},
};
