/* Gives each new thread a spare stack for signals, which the runtime does only for the main thread.
 * Without one, a thread whose stack overflows dies with no report. The system calls are bare, as
 * the runtime does not know the thread yet.
 *
 * This library is preloaded, so the runtime calls it where it would call the C library. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SPARE_STACK_BYTES (256 * 1024L)
struct start {
    void *(*run)(void *), *argument;
};

static void *with_spare_stack(void *spare) {
    struct start start = *(struct start *)spare;
    syscall(SYS_sigaltstack, &(stack_t){.ss_sp = spare, .ss_size = SPARE_STACK_BYTES}, NULL);
    void *result = start.run(start.argument);
    if (!syscall(SYS_sigaltstack, &(stack_t){.ss_flags = SS_DISABLE}, NULL))
        syscall(SYS_munmap, spare, SPARE_STACK_BYTES);
    return result;
}

static __typeof__(pthread_create) *_Atomic create;
static __typeof__(pthread_getattr_np) *_Atomic get_attributes;

/* Both at once, so that no new thread has to. dlsym takes the loader's lock, which is held while a
 * library's constructor waits for a thread that it starts, as OpenBLAS's does. */
static void find_originals(void) {
    if (create) return;
    get_attributes = dlsym(RTLD_NEXT, "pthread_getattr_np");
    create = dlsym(RTLD_NEXT, "pthread_create");
}

/* The first is the runtime's own. */
static _Atomic long threads_started;

long ci_toolkit_threads_started(void) { return threads_started; }

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument) {
    find_originals();
    threads_started++;
    struct start *spare = (void *)syscall(SYS_mmap, 0L, SPARE_STACK_BYTES, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS, -1L, 0L);
    if (spare == MAP_FAILED) return create(thread, attributes, run, argument);
    *spare = (struct start){run, argument};
    int error = create(thread, attributes, with_spare_stack, spare);
    if (error) syscall(SYS_munmap, spare, SPARE_STACK_BYTES);
    return error;
}

void ci_toolkit_start_inlining(void) __attribute__((weak));
__attribute__((constructor)) static void start(void) {
    if (ci_toolkit_start_inlining) ci_toolkit_start_inlining();
}

static void (*guard)(void);

void ci_toolkit_guard_new_threads(void (*how)(void)) { guard = how; }

/* The runtime asks this in each new thread, between setting it up and running its code. It has no
 * hook of its own for that moment. */
int pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes) {
    find_originals();
    if (guard) guard();
    return get_attributes(thread, attributes);
}
