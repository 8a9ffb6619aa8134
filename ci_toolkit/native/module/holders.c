/* Finds the Python object that holds an address. The runtime cannot: objects come from mimalloc,
 * of whose blocks it knows nothing. */
#include "unseen.h"

#include <internal/pycore_mimalloc.h>
#include <sys/uio.h>

#define MOST_ADDRESSES 256
#define MOST_FIELDS 64
#define MOST_CHARACTERS 200

void *__tsan_get_current_report(void) __attribute__((weak));
int __tsan_get_report_data(void *report, const char **kind, int *count, int *stacks, int *accesses,
                           int *locations, int *mutexes, int *threads, int *thread_ids,
                           void **sleep, uintptr_t frames) __attribute__((weak));
int __tsan_get_report_mop(void *report, uintptr_t index, int *thread, void **address, int *size,
                          int *is_write, int *is_atomic, void **stack, uintptr_t frames)
    __attribute__((weak));
const void *__sanitizer_get_allocated_begin(const void *address) __attribute__((weak));
size_t __sanitizer_get_allocated_size(const void *start) __attribute__((weak));

struct block {
    char *start;
    size_t size;
    int heap; /* which of Python's, or 0 if it holds no objects */
};

/* The kernel reads the new mask before it refuses the request. */
static bool is_readable(const void *address) {
    return address && syscall(SYS_rt_sigprocmask, -1, address, NULL, 8) && errno == EINVAL;
}

/* Every segment has its own address in its cookie, mixed with one secret of the process. */
static bool is_segment(const mi_segment_t *segment) {
    const mi_segment_t *known = _mi_ptr_segment(PyLong_Type.tp_bases);
    return is_readable(segment) && is_readable(known)
           && (segment->cookie ^ (uintptr_t)segment) == (known->cookie ^ (uintptr_t)known);
}

static struct block python_block(const char *address) {
    mi_segment_t *segment = _mi_ptr_segment(address);
    if (!is_segment(segment) || segment->kind == MI_SEGMENT_HUGE) return (struct block){0};
    mi_page_t *page = _mi_segment_page_of(segment, address);
    size_t size = page->xblock_size;
    if (size < sizeof(void *)) return (struct block){0};
    /* A page skips a few whole blocks at its start, which shifts no other. */
    char *first = (char *)segment + (page - segment->slices) * MI_SEGMENT_SLICE_SIZE;
    size_t number = (address - first) / size;
    if (number > page->capacity + 3u) return (struct block){0};
    return (struct block){first + number * size, size, page->tag};
}

static struct block any_block(const char *address) {
    char *start =
        __sanitizer_get_allocated_begin ? (char *)__sanitizer_get_allocated_begin(address) : NULL;
    if (start) return (struct block){start, __sanitizer_get_allocated_size(start), 0};
    return python_block(address);
}

/* Whatever it points to, a type is at most a few metaclasses away from `type` itself. */
static bool is_type(const PyTypeObject *type) {
    const PyTypeObject *meta = type;
    for (int step = 0; step < 4 && meta != &PyType_Type; step++) {
        if (!meta || !is_readable(&meta->ob_base.ob_base.ob_type)) return false;
        meta = meta->ob_base.ob_base.ob_type;
    }
    return meta == &PyType_Type
           && type->ob_base.ob_base.ob_type->tp_flags & Py_TPFLAGS_TYPE_SUBCLASS;
}

/* Of the object's classes, the one that declares the field at that address. */
static const PyTypeObject *holder_of(const char *address) {
    struct block block = python_block(address);
    if (!block.heap || !is_readable(block.start)) return NULL;
    char *object = block.start + (block.heap == _Py_MIMALLOC_HEAP_GC_PRE) * 2 * sizeof(void *);
    const PyTypeObject *type = ((PyObject *)object)->ob_type;
    if (!is_type(type)) return NULL; /* the block is free, or holds something else */
    for (const PyTypeObject *base; is_type(base = type->tp_base) && base->tp_base; type = base)
        if (address - object >= base->tp_basicsize && !base->tp_itemsize) break;
    return is_readable(type->tp_name) ? type : NULL;
}

/* The address that a report on two accesses is about. Their stacks go into its `key`. */
static const char *address_in(void *report, uintptr_t *key) {
    static void *volatile stack[MOST_ADDRESSES]; /* one thread reports at a time */
    const char *kind;
    void *address = NULL;
    int any, accesses;
    __tsan_get_report_data(report, &kind, &any, &any, &accesses, &any, &any, &any, &any,
                           (void **)stack, 1);
    while (accesses--) {
        __tsan_get_report_mop(report, accesses, &any, &address, &any, &any, &any, (void **)stack,
                              MOST_ADDRESSES);
        for (int at = 0; at < MOST_ADDRESSES; stack[at++] = NULL)
            *key = *key * 31 + (uintptr_t)stack[at];
    }
    *key += (uintptr_t)address;
    return address;
}

static void write_holder(int log, const PyTypeObject *type) {
    static char before[] = "  Location is inside a Python object of type '", after[] = "'\n";
    size_t length = 0;
    while (length < MOST_CHARACTERS && (unsigned char)type->tp_name[length] >= ' ') length++;
    struct iovec parts[] = {
        {before, sizeof before - 1}, {(char *)type->tp_name, length}, {after, sizeof after - 1}};
    syscall(SYS_writev, log, parts, 3);
}

/* Takes the place of isatty in the interpreter. Before each part of a report the runtime asks
 * whether to colour it, and that is its only call to the outside while the object is still as the
 * race left it. The second such call comes just below the report's heading. */
int name_holder_in_reports(int descriptor) {
    static uintptr_t last_key, calls;
    void *report = __tsan_get_current_report ? __tsan_get_current_report() : NULL;
    if (!report) return isatty(descriptor);
    int error = errno;
    uintptr_t key = 0;
    const char *address = address_in(report, &key);
    calls = key == last_key ? calls + 1 : 1;
    last_key = key;
    const PyTypeObject *type = address && calls == 2 ? holder_of(address) : NULL;
    if (type) write_holder(descriptor, type);
    errno = error;
    return false;
}

static bool leads_to(struct block block, size_t skipped, const char *address, int steps) {
    if ((size_t)(address - block.start) < block.size) return true;
    char **fields = (char **)block.start;
    size_t count = steps && is_readable(fields) ? block.size / sizeof *fields : 0;
    for (size_t at = skipped / sizeof *fields; at < Py_MIN(count, MOST_FIELDS); at++)
        if (is_readable(fields[at]) && leads_to(any_block(fields[at]), 0, address, steps - 1))
            return true;
    return false;
}

/* holds(object, address): whether that is in the object, or at most two pointers away from it. */
static PyObject *holds(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *object;
    unsigned long address;
    if (!PyArg_ParseTuple(arguments, "Ok", &object, &address)) return NULL;
    struct block block = python_block((char *)object);
    size_t header = (char *)(object + 1) - block.start;
    return block.size && leads_to(block, header, (char *)address, 2) ? Py_True : Py_False;
}

END_UNSEEN

PyMethodDef ci_toolkit_holders[] = {{"holds", holds, METH_VARARGS, NULL}, {0}};
