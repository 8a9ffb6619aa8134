/* C11's threads and locks, made of POSIX's. The C library does the same, but by inner calls that
 * the runtime cannot see: it would take these locks for none, and crash in these threads. */
#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <threads.h>

void __tsan_func_entry(void *caller), __tsan_func_exit(void);

/* Lists the caller, which a report would lack since this file is not instrumented. */
#define FOR_CALLER(call) \
    (__tsan_func_entry(__builtin_return_address(0)), status_of(call))

static int status_of(int error) {
    __tsan_func_exit();
    if (error == EBUSY) return thrd_busy;
    if (error == ETIMEDOUT) return thrd_timedout;
    if (error == ENOMEM) return thrd_nomem;
    return error ? thrd_error : thrd_success;
}

/* An int comes back in the lower half of a pointer's register, which is all that thrd_join reads.
 */
int thrd_create(thrd_t *thread, thrd_start_t run, void *argument) {
    return FOR_CALLER(pthread_create(thread, NULL, (void *(*)(void *))(void *)run, argument));
}

int thrd_join(thrd_t thread, int *result) {
    void *returned;
    int status = FOR_CALLER(pthread_join(thread, &returned));
    if (result && status == thrd_success) *result = (int)(intptr_t)returned;
    return status;
}

int thrd_detach(thrd_t thread) { return FOR_CALLER(pthread_detach(thread)); }

void call_once(once_flag *flag, void (*function)(void)) {
    FOR_CALLER(pthread_once((pthread_once_t *)flag, function));
}

#define MUTEX ((pthread_mutex_t *)mutex)
#define CONDITION ((pthread_cond_t *)condition)

int mtx_init(mtx_t *mutex, int kind) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    if (kind & mtx_recursive) pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    return FOR_CALLER(pthread_mutex_init(MUTEX, &attributes));
}

int mtx_lock(mtx_t *mutex) { return FOR_CALLER(pthread_mutex_lock(MUTEX)); }
int mtx_trylock(mtx_t *mutex) { return FOR_CALLER(pthread_mutex_trylock(MUTEX)); }
int mtx_unlock(mtx_t *mutex) { return FOR_CALLER(pthread_mutex_unlock(MUTEX)); }
void mtx_destroy(mtx_t *mutex) { FOR_CALLER(pthread_mutex_destroy(MUTEX)); }

int mtx_timedlock(mtx_t *mutex, const struct timespec *until) {
    return FOR_CALLER(pthread_mutex_timedlock(MUTEX, until));
}

int cnd_init(cnd_t *condition) { return FOR_CALLER(pthread_cond_init(CONDITION, NULL)); }
int cnd_signal(cnd_t *condition) { return FOR_CALLER(pthread_cond_signal(CONDITION)); }
int cnd_broadcast(cnd_t *condition) { return FOR_CALLER(pthread_cond_broadcast(CONDITION)); }
void cnd_destroy(cnd_t *condition) { FOR_CALLER(pthread_cond_destroy(CONDITION)); }

int cnd_wait(cnd_t *condition, mtx_t *mutex) {
    return FOR_CALLER(pthread_cond_wait(CONDITION, MUTEX));
}

int cnd_timedwait(cnd_t *condition, mtx_t *mutex, const struct timespec *until) {
    return FOR_CALLER(pthread_cond_timedwait(CONDITION, MUTEX, until));
}
