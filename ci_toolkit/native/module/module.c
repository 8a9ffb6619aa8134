/* The planted race, and the few calls that test processes need and Python does not offer.
 * Two Python threads that each call collide() once must give one report. */
#include <Python.h>
#include <link.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* Relaxed atomics put the two writes one after the other without a happens-before edge, so the
 * race shows on every run, even on one core. */
static atomic_long calls_begun, calls_done;
static volatile long planted;

static void wait_until(atomic_long *counter, long least) {
    while (atomic_load_explicit(counter, memory_order_relaxed) < least) sched_yield();
}

static PyObject *ci_toolkit_planted_race(PyObject *Py_UNUSED(module),
                                         PyObject *Py_UNUSED(ignored)) {
    long position = atomic_fetch_add_explicit(&calls_begun, 1, memory_order_relaxed);
    long pair_end = position - position % 2 + 2;
    /* Detached, so that the partner is not kept from starting by a GIL or a collection. */
    Py_BEGIN_ALLOW_THREADS
    wait_until(&calls_begun, pair_end);
    Py_END_ALLOW_THREADS
    wait_until(&calls_done, position);
    planted = position;
    atomic_fetch_add_explicit(&calls_done, 1, memory_order_relaxed);
    /* With the GIL on, the partner cannot take its turn while this one waits: give up in time. */
    for (int nap = 0; nap < 200; nap++) {
        if (atomic_load_explicit(&calls_done, memory_order_relaxed) >= pair_end) break;
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    Py_RETURN_NONE;
}

/* Weak, so that the module also loads in an interpreter without the runtime. */
void __tsan_flush_memory(void) __attribute__((weak));
void ci_toolkit_report_again(void) __attribute__((weak));
void __sanitizer_set_report_path(const char *prefix) __attribute__((weak));

/* The runtime stops watching an address once it has raced, until its records are cleared. */
static PyObject *forget_accesses(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    if (__tsan_flush_memory) __tsan_flush_memory();
    Py_RETURN_NONE;
}

static PyObject *report_again(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    if (ci_toolkit_report_again) ci_toolkit_report_again();
    Py_RETURN_NONE;
}

static PyObject *report_to(PyObject *Py_UNUSED(module), PyObject *prefix) {
    PyObject *encoded;
    if (!PyUnicode_FSConverter(prefix, &encoded)) return NULL;
    if (__sanitizer_set_report_path) __sanitizer_set_report_path(PyBytes_AS_STRING(encoded));
    Py_DECREF(encoded);
    Py_RETURN_NONE;
}

/* Where Yama is on, as in Ubuntu, a hung process's stacks can be read only with its consent. */
static PyObject *allow_tracing_by(PyObject *Py_UNUSED(module), PyObject *pid) {
    long tracer = PyLong_AsLong(pid);
    if (tracer == -1 && PyErr_Occurred()) return NULL;
    prctl(PR_SET_PTRACER, tracer, 0, 0, 0);
    Py_RETURN_NONE;
}

const PyConfig *_Py_GetConfig(void) __attribute__((weak));

/* As PYTHON_GIL=0 would have: no import turns the GIL on. */
static PyObject *keep_gil_off(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    if (_Py_GetConfig) ((PyConfig *)_Py_GetConfig())->enable_gil = 0;
    Py_RETURN_NONE;
}

#ifndef START_SYMBOL /* build.sh gives that of the sanitizer in use */
#define START_SYMBOL "__tsan_init"
#endif

/* From memory, since a test may have deleted the file by now. */
static int calls_sanitizer(const struct dl_phdr_info *library) {
    ElfW(Addr) names = 0, size = 0;
    for (int index = 0; index < library->dlpi_phnum; index++) {
        if (library->dlpi_phdr[index].p_type != PT_DYNAMIC) continue;
        const ElfW(Dyn) *tag = (void *)(library->dlpi_addr + library->dlpi_phdr[index].p_vaddr);
        for (; tag->d_tag != DT_NULL; tag++) {
            if (tag->d_tag == DT_STRTAB) names = tag->d_un.d_ptr;
            if (tag->d_tag == DT_STRSZ) size = tag->d_un.d_val;
        }
    }
    if (names < library->dlpi_addr) names += library->dlpi_addr; /* the loader did not add it */
    return size && memmem((void *)names, size, START_SYMBOL, sizeof START_SYMBOL);
}

struct listing {
    unsigned long long loads; /* how many the loader has done */
    FILE *lines;
};

static int list_library(struct dl_phdr_info *library, size_t Py_UNUSED(size), void *argument) {
    struct listing *listing = argument;
    if (!listing->lines)
        listing->loads = library->dlpi_adds;
    else if (strchr(library->dlpi_name, '/'))
        fprintf(listing->lines, "%d%s%c", calls_sanitizer(library), library->dlpi_name, 0);
    return !listing->lines;
}

static PyObject *count_loads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    struct listing listing = {0};
    dl_iterate_phdr(list_library, &listing);
    return PyLong_FromUnsignedLongLong(listing.loads);
}

/* For each shared library: 1 if it is instrumented or else 0, its path, and a zero byte. */
static PyObject *list_libraries(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    char *text;
    size_t size;
    struct listing listing = {.lines = open_memstream(&text, &size)};
    if (!listing.lines) return PyErr_NoMemory();
    dl_iterate_phdr(list_library, &listing);
    fclose(listing.lines);
    PyObject *result = PyBytes_FromStringAndSize(text, size);
    free(text);
    return result;
}

/* From the preloaded library, and from the interpreter unless that is the user's own. */
long ci_toolkit_threads_started(void) __attribute__((weak));
void ci_toolkit_be_alone_again(bool has_forgotten) __attribute__((weak));

static PyObject *threads_started(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyLong_FromLong(ci_toolkit_threads_started ? ci_toolkit_threads_started() : 0);
}

static PyObject *resume_skipping(PyObject *Py_UNUSED(module), PyObject *has_forgotten) {
    if (ci_toolkit_be_alone_again) ci_toolkit_be_alone_again(has_forgotten == Py_True);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"collide", ci_toolkit_planted_race, METH_NOARGS, NULL},
    {"forget_accesses", forget_accesses, METH_NOARGS, NULL},
    {"report_again", report_again, METH_NOARGS, NULL},
    {"report_to", report_to, METH_O, NULL},
    {"allow_tracing_by", allow_tracing_by, METH_O, NULL},
    {"keep_gil_off", keep_gil_off, METH_NOARGS, NULL},
    {"count_loads", count_loads, METH_NOARGS, NULL},
    {"list_libraries", list_libraries, METH_NOARGS, NULL},
    {"threads_started", threads_started, METH_NOARGS, NULL},
    {"resume_skipping", resume_skipping, METH_O, NULL},
    {0},
};

extern PyMethodDef ci_toolkit_call_hooks[], ci_toolkit_exploring[], ci_toolkit_holders[],
    ci_toolkit_lines[], ci_toolkit_native_calls[], ci_toolkit_overflow[], ci_toolkit_pacing[],
    ci_toolkit_plants[], ci_toolkit_python_stacks[], ci_toolkit_stop_points[], ci_toolkit_stubs[];

static int add_functions(PyObject *module) {
    PyMethodDef *tables[] = {
        ci_toolkit_call_hooks,   ci_toolkit_exploring, ci_toolkit_holders, ci_toolkit_lines,
        ci_toolkit_native_calls, ci_toolkit_overflow,  ci_toolkit_pacing,  ci_toolkit_python_stacks,
        ci_toolkit_stop_points,  ci_toolkit_stubs,     ci_toolkit_plants};
    for (size_t at = 0; at < Py_ARRAY_LENGTH(tables); at++)
        if (PyModule_AddFunctions(module, tables[at])) return -1;
    return 0;
}

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, add_functions}, {Py_mod_gil, Py_MOD_GIL_NOT_USED}, {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_ci_toolkit_native",
                                 .m_methods = methods, .m_slots = slots};

PyMODINIT_FUNC PyInit__ci_toolkit_native(void) { return PyModuleDef_Init(&definition); }
