/* Lets the sanitizer skip synchronization while a process has only one thread.
 *
 * Most of the runtime's time goes into ordering atomic operations and locks. Before a second thread
 * exists that orders nothing: starting a thread puts all that came before ahead of it. For the same
 * reason the interpreter then keeps its own reads and writes to itself. Those of libraries are
 * recorded throughout, so their use of freed memory still shows.
 *
 * This library is preloaded, so the runtime's interceptors call it where they would call libc. It
 * is not instrumented. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

void AnnotateIgnoreSyncBegin(const char *file, int line) __attribute__((weak));
void AnnotateIgnoreSyncEnd(const char *file, int line) __attribute__((weak));
/* From the cpython recipe. */
extern bool ci_toolkit_is_alone __attribute__((weak));
/* From inlining.c. */
void start_inlining(void), put_calls_back(void);

/* The first is the runtime's own. Having seen it proves that no other can slip past. It starts
 * before any constructor: without `volatile`, a compiler may work ours out from a count of 0. */
static volatile atomic_long threads_started;
static long threads_forgotten = 1;
static atomic_bool skipping, skipped_before_fork;
static void (*listener)(bool is_skipping);

bool ci_toolkit_is_skipping(void) { return skipping; }
long ci_toolkit_threads_started(void) { return threads_started; }

void ci_toolkit_tell_of_skipping(void (*tell)(bool is_skipping)) {
    listener = tell;
    tell(skipping);
}

static void announce(void) {
    if (&ci_toolkit_is_alone) ci_toolkit_is_alone = skipping;
    if (!skipping) put_calls_back();
    if (listener) listener(skipping);
}

/* While `skipping` is set there is no other thread, so it is the one that began it that ends it. */
void ci_toolkit_end_skipping(void) {
    if (skipping) {
        skipping = false;
        AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
        announce();
    }
}

static void start_skipping(void) {
    AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
    skipping = true;
    announce();
}

/* The runtime dies if a process exits while it skips, and a child may exit at any point. */
static void before_fork(void) {
    skipped_before_fork = skipping;
    ci_toolkit_end_skipping();
}

static void after_fork_in_parent(void) {
    if (skipped_before_fork) start_skipping();
}

static bool can_skip;

/* The caller knows that no other thread lives. The runtime must have forgotten what earlier ones
 * did, since a lock that orders this thread after them would be skipped. */
void ci_toolkit_resume_skipping(bool has_forgotten) {
    if (has_forgotten) threads_forgotten = threads_started;
    if (can_skip && !skipping && threads_forgotten == threads_started) start_skipping();
}

__attribute__((constructor)) static void begin_skipping(void) {
    can_skip = threads_started == 1 && AnnotateIgnoreSyncBegin && AnnotateIgnoreSyncEnd
               && !pthread_atfork(before_fork, after_fork_in_parent, NULL)
               && !atexit(ci_toolkit_end_skipping);
    if (can_skip) start_inlining();
    ci_toolkit_resume_skipping(false);
}

static void *from_libc(void *_Atomic *found, const char *name) {
    if (!*found) *found = dlsym(RTLD_NEXT, name);
    return *found;
}

/* From signal_stacks.c. A library can wrap pthread_create only once. */
int create_with_signal_stack(__typeof__(pthread_create) *create, pthread_t *thread,
                             const pthread_attr_t *attributes, void *(*run)(void *), void *argument);

/* The interceptor orders the new thread after its parent only once this has returned. */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument) {
    static void *_Atomic found;
    threads_started++;
    ci_toolkit_end_skipping();
    __typeof__(pthread_create) *create = from_libc(&found, "pthread_create");
    return create_with_signal_stack(create, thread, attributes, run, argument);
}

/* A jump out of a signal handler, as in probes for CPU features, resets the runtime's count of
 * skips, and ending one after that is fatal. So it ends where such a jump is prepared. The tail
 * call makes libc save the caller's frame and not this one. */
#define ENDS_SKIPPING(name)                                       \
    int hook##name(void *buffer, int save_mask) __asm__(#name);   \
    int hook##name(void *buffer, int save_mask) {                 \
        static void *_Atomic found;                               \
        ci_toolkit_end_skipping();                                \
        int (*prepare)(void *, int) = from_libc(&found, #name);   \
        __attribute__((musttail)) return prepare(buffer, save_mask); \
    }
ENDS_SKIPPING(setjmp)
ENDS_SKIPPING(_setjmp)
ENDS_SKIPPING(__sigsetjmp)
