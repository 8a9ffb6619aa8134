/* Notifications by SIGEV_THREAD, in threads that the runtime knows. The C library starts its own by
 * an inner call, and such a thread crashes at its first malloc or instrumented function. */
#define _GNU_SOURCE
#include <aio.h>
#include <dlfcn.h>
#include <errno.h>
#include <linux/netlink.h>
#include <mqueue.h>
#include <netdb.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

void __tsan_acquire(void *address), __tsan_release(void *address);

#define LIBC(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static bool wants_thread(const struct sigevent *event) {
    return event && event->sigev_notify == SIGEV_THREAD;
}

struct notice {
    void (*function)(union sigval);
    union sigval value;
    size_t stack_size;
    /* The thread first waits in this, if it is set, which says whether to call the function. */
    bool (*wait)(struct notice *);
    int socket, count;
    const struct aiocb *requests[];
};

static struct notice *notice_of(const struct sigevent *event, int most_requests) {
    struct notice *notice = calloc(1, sizeof *notice + most_requests * sizeof *notice->requests);
    if (!notice) abort();
    notice->function = event->sigev_notify_function;
    notice->value = event->sigev_value;
    if (event->sigev_notify_attributes)
        pthread_attr_getstacksize(event->sigev_notify_attributes, &notice->stack_size);
    return notice;
}

static void *deliver(void *argument) {
    struct notice *notice = argument, own = *notice;
    bool is_due = !own.wait || own.wait(notice);
    free(notice);
    if (is_due) own.function(own.value);
    return NULL;
}

/* Like the C library, it drops a notice for which no thread can be started. */
static void notify(struct notice *notice) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (notice->stack_size) pthread_attr_setstacksize(&attributes, notice->stack_size);
    if (pthread_create(&(pthread_t){0}, &attributes, deliver, notice)) free(notice);
    pthread_attr_destroy(&attributes);
}

/* Each timer signals a thread of its own, with the signal that the C library keeps for that. */
enum { TIMER_SIGNAL = 32, ARMINGS = 256 };
static char armings[ARMINGS];
#define ARMING_OF(id) (&armings[(uintptr_t)(id) % ARMINGS])

static struct timer {
    struct notice *notice;
    timer_t id;
    pthread_t thread;
    pid_t process, thread_id;
    sem_t is_listening;
    struct timer *next;
} *timers;
static atomic_flag timers_are_locked; /* a lock that the runtime sees would order its users */

static void *serve_timer(void *argument) {
    struct timer *timer = argument;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    uint64_t own = 1ULL << (TIMER_SIGNAL - 1);
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &own, NULL, sizeof own);
    timer->thread_id = syscall(SYS_gettid);
    sem_post(&timer->is_listening);
    for (siginfo_t signal;;) {
        if (syscall(SYS_rt_sigtimedwait, &own, &signal, NULL, sizeof own) < 0) continue;
        if (signal.si_code != SI_TIMER) return NULL;
        __tsan_acquire(ARMING_OF(timer->id));
        struct notice *copy = notice_of(&(struct sigevent){0}, 0);
        *copy = *timer->notice;
        notify(copy);
    }
}

static void end_timer(struct timer *timer) {
    syscall(SYS_tgkill, timer->process, timer->thread_id, TIMER_SIGNAL);
    pthread_join(timer->thread, NULL);
    free(timer->notice);
    free(timer);
}

int timer_create(clockid_t clock, struct sigevent *event, timer_t *id) {
    if (!wants_thread(event)) return LIBC(timer_create)(clock, event, id);
    struct timer *timer = malloc(sizeof *timer);
    if (!timer) return -1;
    *timer = (struct timer){.notice = notice_of(event, 0), .process = getpid()};
    sem_init(&timer->is_listening, 0, 0);
    if (pthread_create(&timer->thread, NULL, serve_timer, timer)) {
        free(timer->notice);
        free(timer);
        return errno = EAGAIN, -1;
    }
    while (sem_wait(&timer->is_listening)) continue;
    struct sigevent directed = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TIMER_SIGNAL};
    directed._sigev_un._tid = timer->thread_id;
    if (LIBC(timer_create)(clock, &directed, &timer->id)) {
        int error = errno;
        end_timer(timer);
        return errno = error, -1;
    }
    *id = timer->id;
    while (atomic_flag_test_and_set(&timers_are_locked)) continue;
    timer->next = timers, timers = timer;
    atomic_flag_clear(&timers_are_locked);
    return 0;
}

/* A signal's handler may call this, and dlsym is not safe there. */
static __typeof__(timer_settime) *set_timer;
__attribute__((constructor)) static void find_set_timer(void) { set_timer = LIBC(timer_settime); }

int timer_settime(timer_t id, int flags, const struct itimerspec *next, struct itimerspec *last) {
    __tsan_release(ARMING_OF(id));
    return (set_timer ?: LIBC(timer_settime))(id, flags, next, last);
}

int timer_delete(timer_t id) {
    while (atomic_flag_test_and_set(&timers_are_locked)) continue;
    struct timer **link = &timers, *timer;
    while ((timer = *link) && (timer->id != id || timer->process != getpid())) link = &timer->next;
    if (timer) *link = timer->next;
    atomic_flag_clear(&timers_are_locked);
    int status = LIBC(timer_delete)(id);
    if (timer) end_timer(timer);
    return status;
}

/* The kernel answers on a socket, with the bytes that it was given. The last says what happened. */
enum { COOKIE_BYTES = 32, MESSAGE_CAME = 1 };
static char sent_messages;

static bool wait_for_message(struct notice *notice) {
    char cookie[COOKIE_BYTES] = {0};
    while (recv(notice->socket, cookie, sizeof cookie, 0) < 0 && errno == EINTR) continue;
    close(notice->socket);
    __tsan_acquire(&sent_messages);
    return cookie[COOKIE_BYTES - 1] == MESSAGE_CAME;
}

int mq_notify(mqd_t queue, const struct sigevent *event) {
    if (!wants_thread(event)) return LIBC(mq_notify)(queue, event);
    int answers = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (answers < 0) return -1;
    struct sigevent by_socket = {.sigev_notify = SIGEV_THREAD, .sigev_signo = answers};
    by_socket.sigev_value.sival_ptr = (char[COOKIE_BYTES]){0};
    if (syscall(SYS_mq_notify, queue, &by_socket)) return close(answers), -1;
    struct notice *notice = notice_of(event, 0);
    notice->wait = wait_for_message, notice->socket = answers;
    notify(notice);
    return 0;
}

int mq_timedsend(mqd_t queue, const char *text, size_t size, unsigned priority,
                 const struct timespec *until) {
    __tsan_release(&sent_messages);
    return LIBC(mq_timedsend)(queue, text, size, priority, until);
}

int mq_send(mqd_t queue, const char *text, size_t size, unsigned priority) {
    __tsan_release(&sent_messages);
    return LIBC(mq_send)(queue, text, size, priority);
}

/* The C library reads a request's wish when it is done, and does nothing for one that it does not
 * know. This one stays in the request, which may be gone by then, and counts if it is used again.
 */
enum { BY_OUR_THREAD = 0x7468 };

static bool wait_for_requests(struct notice *notice) {
    for (const struct aiocb **one = notice->requests; notice->count--; one++)
        while (aio_error(*one) == EINPROGRESS) aio_suspend(one, 1, NULL);
    return true;
}

static struct notice *take_over(struct aiocb *request) {
    struct sigevent *event = &request->aio_sigevent;
    if (!wants_thread(event) && event->sigev_notify != BY_OUR_THREAD) return NULL;
    event->sigev_notify = BY_OUR_THREAD;
    struct notice *notice = notice_of(event, 1);
    notice->wait = wait_for_requests, notice->requests[notice->count++] = request;
    return notice;
}

static int notify_unless(int failure, struct notice *notice) {
    int error = errno;
    if (notice) failure ? free(notice) : notify(notice);
    return errno = error, failure;
}

int aio_read(struct aiocb *request) {
    struct notice *notice = take_over(request);
    return notify_unless(LIBC(aio_read)(request), notice);
}

int aio_write(struct aiocb *request) {
    struct notice *notice = take_over(request);
    return notify_unless(LIBC(aio_write)(request), notice);
}

int aio_fsync(int how, struct aiocb *request) {
    struct notice *notice = take_over(request);
    return notify_unless(LIBC(aio_fsync)(how, request), notice);
}

int lio_listio(int mode, struct aiocb *const list[], int count, struct sigevent *event) {
    if (count <= 0) return LIBC(lio_listio)(mode, list, count, event);
    struct notice *all = mode == LIO_NOWAIT && wants_thread(event) ? notice_of(event, count) : NULL;
    struct notice *each[count];
    for (int at = 0; at < count; at++) {
        bool is_request = list[at] && list[at]->aio_lio_opcode != LIO_NOP;
        each[at] = is_request ? take_over(list[at]) : NULL;
        if (all && is_request)
            all->wait = wait_for_requests, all->requests[all->count++] = list[at];
    }
    int status = LIBC(lio_listio)(mode, list, count, all ? NULL : event);
    bool were_refused = status && errno == EINVAL; /* after any other error, some have run */
    for (int at = 0; at < count; at++) notify_unless(were_refused, each[at]);
    notify_unless(were_refused, all);
    return status;
}

/* The names that _FILE_OFFSET_BITS=64 gives them, as Python.h sets it. */
#define ALSO_AS_64(name) __typeof__(name##64) name##64 __attribute__((alias(#name)))
ALSO_AS_64(aio_read);
ALSO_AS_64(aio_write);
ALSO_AS_64(aio_fsync);
ALSO_AS_64(lio_listio);

/* The C library's workers would crash here in any mode. So the answers are ready on return. */
int getaddrinfo_a(int mode, struct gaicb *list[], int count, struct sigevent *event) {
    if (mode != GAI_WAIT && mode != GAI_NOWAIT) return errno = EINVAL, EAI_SYSTEM;
    for (struct gaicb **one = list; one < list + count; one++)
        if (*one)
            (*one)->__return = getaddrinfo((*one)->ar_name, (*one)->ar_service, (*one)->ar_request,
                                           &(*one)->ar_result);
    if (mode == GAI_NOWAIT && wants_thread(event)) notify(notice_of(event, 0));
    if (mode == GAI_NOWAIT && event && event->sigev_notify == SIGEV_SIGNAL)
        sigqueue(getpid(), event->sigev_signo, event->sigev_value);
    return 0;
}
