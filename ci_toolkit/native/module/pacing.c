/* Makes threads wait for each other without ordering them for the sanitizer. It follows locks,
 * files and all atomics but relaxed ones, so this uses relaxed atomics and bare system calls. */
#include <Python.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/syscall.h>
#include <time.h>

#define RELAXED memory_order_relaxed

/* meet(counter, total): adds one to a counter from new_counter(), and waits for `total`. */
static PyObject *meet(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *counter;
    int total;
    if (!PyArg_ParseTuple(arguments, "Si", &counter, &total)) return NULL;
    atomic_int *arrived = (atomic_int *)PyBytes_AS_STRING(counter);
    Py_BEGIN_ALLOW_THREADS
    int seen = atomic_fetch_add_explicit(arrived, 1, RELAXED) + 1;
    if (seen >= total) syscall(SYS_futex, arrived, FUTEX_WAKE_PRIVATE, INT_MAX);
    for (; seen < total; seen = atomic_load_explicit(arrived, RELAXED))
        syscall(SYS_futex, arrived, FUTEX_WAIT_PRIVATE, seen, NULL);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

void __tsan_acquire(void *address) __attribute__((weak));
void __tsan_release(void *address) __attribute__((weak));

/* pass_turn(counter, next, own, orders): gives the turn to `next` unless that is negative, and
 * then waits for its `own` likewise. Only if it `orders` does the sanitizer learn of that. */
static PyObject *pass_turn(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *counter;
    int next, own, orders;
    if (!PyArg_ParseTuple(arguments, "Siip", &counter, &next, &own, &orders)) return NULL;
    atomic_int *turn = (atomic_int *)PyBytes_AS_STRING(counter);
    Py_BEGIN_ALLOW_THREADS
    if (next >= 0) {
        if (orders) __tsan_release(turn);
        atomic_store_explicit(turn, next << 1 | orders, RELAXED);
        syscall(SYS_futex, turn, FUTEX_WAKE_PRIVATE, INT_MAX);
    }
    int seen = 0;
    while (own >= 0 && (seen = atomic_load_explicit(turn, RELAXED)) >> 1 != own)
        syscall(SYS_futex, turn, FUTEX_WAIT_PRIVATE, seen, NULL);
    if (seen & 1) __tsan_acquire(turn);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

/* Bytes, because reading a mutable buffer would take its lock. */
static PyObject *new_counter(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    static const int zero;
    return PyBytes_FromStringAndSize((const char *)&zero, sizeof zero);
}

#define MOST_LINGERING 16
#define LINGER_MILLISECONDS 100

static atomic_long lingering[MOST_LINGERING];
static atomic_ulong places_taken;

static bool is_lingering(long thread) {
    for (int place = 0; place < MOST_LINGERING; place++)
        if (atomic_load_explicit(&lingering[place], RELAXED) == thread) return true;
    return false;
}

static bool is_busy(int tasks, const char *thread) {
    char path[64], text[128] = {0};
    snprintf(path, sizeof path, "%.32s/stat", thread);
    int file = syscall(SYS_openat, tasks, path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    syscall(SYS_read, file, text, sizeof text - 1);
    syscall(SYS_close, file);
    const char *name_end = strrchr(text, ')');
    return name_end && (name_end[2] == 'R' || name_end[2] == 'D');
}

static bool others_are_busy(void) {
    int tasks = syscall(SYS_openat, AT_FDCWD, "/proc/self/task", O_RDONLY | O_CLOEXEC);
    if (tasks < 0) return false;
    _Alignas(struct dirent64) char entries[4096];
    bool busy = false;
    long size;
    while (!busy && (size = syscall(SYS_getdents64, tasks, entries, sizeof entries)) > 0) {
        for (long at = 0; !busy && at < size; at += ((struct dirent64 *)(entries + at))->d_reclen) {
            const char *name = ((struct dirent64 *)(entries + at))->d_name;
            busy = atol(name) && !is_lingering(atol(name)) && is_busy(tasks, name);
        }
    }
    syscall(SYS_close, tasks);
    return busy;
}

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Keeps a thread that has done its work from ending while others have not begun theirs. */
static PyObject *linger(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    unsigned long place = atomic_fetch_add_explicit(&places_taken, 1, RELAXED);
    if (place >= MOST_LINGERING) Py_RETURN_NONE;
    Py_BEGIN_ALLOW_THREADS
    atomic_store_explicit(&lingering[place], syscall(SYS_gettid), RELAXED);
    long end = milliseconds() + LINGER_MILLISECONDS;
    /* Twice, since one thread may wake another between the looks at the two. */
    while ((others_are_busy() || others_are_busy()) && milliseconds() < end)
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 1000000}, NULL);
    atomic_store_explicit(&lingering[place], 0, RELAXED);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

/* Only so many threads of one test linger, which bounds what that can cost. */
static PyObject *allow_lingering(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    atomic_store_explicit(&places_taken, 0, RELAXED);
    Py_RETURN_NONE;
}

PyMethodDef ci_toolkit_pacing[] = {
    {"meet", meet, METH_VARARGS, NULL},
    {"pass_turn", pass_turn, METH_VARARGS, NULL},
    {"new_counter", new_counter, METH_NOARGS, NULL},
    {"linger", linger, METH_NOARGS, NULL},
    {"allow_lingering", allow_lingering, METH_NOARGS, NULL},
    {0},
};
