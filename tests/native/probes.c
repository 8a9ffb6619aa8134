/* Runs the toolkit's probes of the sanitizer's runtime, and then its guard against deep recursion,
 * with no interpreter. It prints each step that went as it should. */
#include "module/runtime_state.c"
#include <pthread.h>

PyObject _Py_NoneStruct;
extern PyMethodDef ci_toolkit_overflow[];
static _Atomic uint64_t moment;

static void *note_moment(void *unused) {
    atomic_store_explicit(&moment, this_moment(), memory_order_relaxed);
    return unused;
}

static int recurse(volatile int depth) { return depth < 0 ? 0 : 1 + recurse(depth + 1); }

int main(void) {
    setbuf(stdout, NULL);
    if (find_list_of_calls()) puts("calls");
    if (find_clock()) puts("clock");
    pthread_t thread;
    pthread_create(&thread, NULL, note_moment, NULL);
    uint64_t theirs;
    while (!(theirs = atomic_load_explicit(&moment, memory_order_relaxed))) sched_yield();
    if (is_unordered(theirs)) puts("unordered");
    pthread_join(thread, NULL);
    if (!is_unordered(theirs)) puts("ordered");
    ci_toolkit_overflow[0].ml_meth(NULL, NULL);
    return recurse(0);
}
