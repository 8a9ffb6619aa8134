/* Knows whether the process has only one thread.
 *
 * Starting a thread orders all that came before it. So until then the interpreter's own accesses
 * cannot race and its atomics order nothing, and accesses.c keeps them from the runtime. Those of
 * libraries are recorded throughout, so their use of freed memory still shows. */
#include "interpreter.h"

#include <pthread.h>

bool ci_toolkit_is_alone = true;
static _Atomic bool has_unforgotten_threads;
static void (*listener)(bool is_alone);

static void set_alone(bool is_alone) {
    if (ci_toolkit_is_alone == is_alone) return;
    ci_toolkit_is_alone = is_alone;
    if (!is_alone) put_calls_back();
    if (listener) listener(is_alone);
}

void ci_toolkit_tell_of_being_alone(void (*tell)(bool is_alone)) {
    listener = tell;
    tell(ci_toolkit_is_alone);
}

/* The caller knows that no other thread lives. The runtime must have forgotten what earlier ones
 * did, since it would not learn of a lock that orders this thread after them. */
void ci_toolkit_be_alone_again(bool has_forgotten) {
    if (has_forgotten) has_unforgotten_threads = false;
    if (!has_unforgotten_threads) set_alone(true);
}

__typeof__(pthread_create) __interceptor_pthread_create;

/* A signal's handler may start a thread too, though the C library allocates memory for it. */
const char *__tsan_default_suppressions(void) { return "signal:^pthread_create$"; }

/* Not a tail call, so that this frame is there for that rule to match. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument) {
    has_unforgotten_threads = true;
    set_alone(false);
    __real___tsan_func_entry(__builtin_return_address(0));
    int error = __interceptor_pthread_create(thread, attributes, run, argument);
    __real___tsan_func_exit();
    return error;
}
