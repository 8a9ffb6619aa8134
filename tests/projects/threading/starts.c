/* Each function has the C library start a thread in another way. That thread reads what came
 * before its start, and counts. The caller then counts too, in order only if it is asked to. */
#include "ext.h"

#include <aio.h>
#include <fcntl.h>
#include <mqueue.h>
#include <netdb.h>
#include <signal.h>
#include <threads.h>

#define CHECK(condition) if (!(condition)) Py_FatalError(#condition)
static long given, counted, finished;
static int order;

static void count(union sigval value) {
    CHECK(value.sival_int == given);
    free(strdup("a thread that the runtime does not know would crash here"));
    counted++;
    __atomic_fetch_add(&finished, 1, order);
}

static void count_too(void) {
    while (!__atomic_load_n(&finished, order)) sched_yield();
    counted++;
}

#define WAY(name, ...) \
    PLAIN(name, struct sigevent event = {.sigev_notify = SIGEV_THREAD}; \
          event.sigev_notify_function = count; event.sigev_value.sival_int = 7; \
          order = PyObject_IsTrue(PyTuple_GET_ITEM(args, 0)) ? __ATOMIC_SEQ_CST : __ATOMIC_RELAXED; \
          given = finished = 0; __VA_ARGS__)

static int count_in_c11(void *unused) { return count((union sigval){7}), -5; }
WAY(c11, thrd_t thread; int result; given = 7;
    CHECK(thrd_create(&thread, count_in_c11, NULL) == thrd_success); count_too();
    CHECK(thrd_join(thread, &result) == thrd_success && result == -5))

static pthread_t started;
static void *count_in_posix(void *unused) { return count((union sigval){7}), NULL; }
static void start(int signal) { pthread_create(&started, NULL, count_in_posix, NULL); }
WAY(raised_signal, given = 7; signal(SIGUSR1, start); raise(SIGUSR1); count_too();
    pthread_join(started, NULL))
WAY(alarm_signal, given = 7; signal(SIGALRM, start); ualarm(1000, 0); count_too();
    pthread_join(started, NULL))

WAY(timer, timer_t id; CHECK(!timer_create(CLOCK_MONOTONIC, &event, &id)); given = 7;
    CHECK(!timer_settime(id, 0, &(struct itimerspec){.it_value.tv_nsec = 1000}, NULL));
    count_too(); CHECK(!timer_delete(id)))

WAY(message, char name[32]; sprintf(name, "/ci-toolkit-test-%d", getpid());
    mqd_t queue = mq_open(name, O_CREAT | O_RDWR, 0600, NULL); mq_unlink(name);
    CHECK(!mq_notify(queue, &event) && !mq_notify(queue, NULL) && !mq_notify(queue, &event));
    given = 7; CHECK(!mq_send(queue, "x", 1, 0)); count_too(); mq_close(queue))

/* The request waits on a pipe that is written only afterwards. */
#define READING(...) \
    int ends[2]; char got; CHECK(!pipe(ends)); given = 7; \
    static struct aiocb request; \
    request = (struct aiocb){.aio_fildes = ends[0], .aio_buf = &got, .aio_nbytes = 1}; \
    request.aio_sigevent.sigev_notify = SIGEV_NONE; __VA_ARGS__; \
    CHECK(write(ends[1], "x", 1) == 1); count_too(); \
    CHECK(aio_return(&request) == 1 && got == 'x'); close(ends[0]); close(ends[1])
WAY(request, READING(request.aio_sigevent = event; CHECK(!aio_read(&request))))
WAY(requests, READING(CHECK(!lio_listio(LIO_NOWAIT, (struct aiocb *[]){&request}, 1, &event))))

WAY(address, struct addrinfo hints = {.ai_flags = AI_NUMERICHOST};
    struct gaicb question = {.ar_name = "127.0.0.1", .ar_request = &hints}; given = 7;
    CHECK(!getaddrinfo_a(GAI_NOWAIT, (struct gaicb *[]){&question}, 1, &event)); count_too();
    CHECK(!gai_error(&question)); freeaddrinfo(question.ar_result))

MODULE(METHOD(c11), METHOD(raised_signal), METHOD(alarm_signal), METHOD(timer), METHOD(message),
       METHOD(request), METHOD(requests), METHOD(address))
