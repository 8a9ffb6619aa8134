/* Makes runaway recursion end as a stack overflow.
 *
 * The runtime keeps its own list of each thread's calls, with room for 65,536 and no check. Beyond
 * that it overwrites its other memory, and then hangs or exits with 0.
 *
 * From 3.14 on, Python limits its own recursion by the size of the stack, which may hold more calls
 * than that. So each of the list's last pages, when first reached, tells Python that its stack ends
 * there. It takes several, since a later recursion may have smaller frames. */
#include "unseen.h"

#include <signal.h>
#include <ucontext.h>

#define PYTHON_GOES_BY_THE_STACK (PY_VERSION_HEX >= 0x030e0000)
#if PYTHON_GOES_BY_THE_STACK
#include <internal/pycore_tstate.h>
#endif

#define MOST_CALLS (64 * 1024)
#define WARNING_BYTES Py_MAX(32 * 1024, page)

/* The kernel's own. The runtime intercepts sigaction, and lets nobody replace its handler. */
static struct action {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags, restorer, mask;
} runtimes;
/* From signal_stacks.c, where that is preloaded. */
void ci_toolkit_guard_new_threads(void (*how)(void)) __attribute__((weak));
static long page;
static PER_THREAD char *guard;
static PER_THREAD uintptr_t *pythons_limit;

static void *stack_pointer(ucontext_t *context) {
#if defined(__x86_64__)
    return (void *)context->uc_mcontext.gregs[REG_RSP];
#else
    return (void *)context->uc_mcontext.sp;
#endif
}

static void on_fault(int signal, siginfo_t *fault, void *context) {
    /* postmortem.py looks for this line. */
    static const char too_deep[] = "\nci-toolkit: the stack is too deep for the sanitizer\n";
    char *reached = (char *)fault->si_addr - (uintptr_t)fault->si_addr % page;
    if (pythons_limit && reached >= guard - WARNING_BYTES && reached < guard) {
        syscall(SYS_mprotect, reached, page, PROT_READ | PROT_WRITE);
        *pythons_limit = (uintptr_t)stack_pointer(context);
        return;
    }
    if (guard && reached == guard) {
        /* Nothing is damaged yet, so the runtime can use the rest to say where it was. */
        syscall(SYS_write, 2, too_deep, sizeof too_deep - 1);
        syscall(SYS_mprotect, guard, page, PROT_READ | PROT_WRITE);
        fault->si_addr = stack_pointer(context);
    } else if (__tsan_testonly_shadow_stack_current_size() >= MOST_CALLS) {
        /* This thread has no guard. Returning faults again, this time for good. */
        static const struct action by_default;
        syscall(SYS_write, 2, too_deep, sizeof too_deep - 1);
        syscall(SYS_rt_sigaction, signal, &by_default, NULL, sizeof by_default.mask);
        return;
    }
    runtimes.handler(signal, fault, context);
}

static void guard_list_of_calls(void) {
    uintptr_t *calls = end_of_calls() - __tsan_testonly_shadow_stack_current_size();
    if (!calls || (uintptr_t)calls % page) return; /* another runtime, which has no such mapping */
    char *last_page = (char *)(calls + MOST_CALLS) - page;
    if (guard != last_page && !syscall(SYS_mprotect, last_page, page, PROT_NONE)) guard = last_page;
}

static void guard_python_thread(void) {
    guard_list_of_calls();
#if PYTHON_GOES_BY_THE_STACK
    if (!guard || pythons_limit) return;
    pythons_limit = &((_PyThreadStateImpl *)PyThreadState_Get())->c_stack_soft_limit;
    syscall(SYS_mprotect, guard - WARNING_BYTES, WARNING_BYTES, PROT_NONE);
#endif
}

/* Once, in the main thread. Where the suite wants no handler of the runtime's, it does nothing. */
static PyObject *catch_overflows(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    syscall(SYS_rt_sigaction, SIGSEGV, NULL, &runtimes, sizeof runtimes.mask);
    if (runtimes.flags & SA_SIGINFO && find_list_of_calls()) {
        struct action ours = runtimes;
        ours.handler = on_fault;
        page = sysconf(_SC_PAGESIZE);
        syscall(SYS_rt_sigaction, SIGSEGV, &ours, NULL, sizeof ours.mask);
        guard_python_thread();
        if (ci_toolkit_guard_new_threads) ci_toolkit_guard_new_threads(guard_list_of_calls);
    }
    return Py_None;
}

/* The first thing that any other Python thread does. */
static PyObject *guard_thread(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    if (page) guard_python_thread();
    return Py_None;
}

END_UNSEEN

PyMethodDef ci_toolkit_overflow[] = {
    {"catch_overflows", catch_overflows, METH_NOARGS, NULL},
    {"guard_thread", guard_thread, METH_NOARGS, NULL},
    {0},
};
