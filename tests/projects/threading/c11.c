/* C11's ways to order threads. Each `_racy` function has one access on the wrong side. */
#include "ext.h"

#include <stdatomic.h>
#include <threads.h>

#define RELAXED memory_order_relaxed
static mtx_t lock, nested;
static cnd_t changed;
static once_flag once = ONCE_FLAG_INIT;
static atomic_int flag, users;
static volatile long data, beside, waiting, parts[2];

__attribute__((constructor)) static void set_up(void) {
    mtx_init(&lock, mtx_timed), mtx_init(&nested, mtx_recursive), cnd_init(&changed);
}

RACY(mutex, mtx_lock(&lock); data++; mtx_unlock(&lock))
RACY(mutex_racy, mtx_lock(&lock); data++; mtx_unlock(&lock); beside++)
RACY(tried_mutex, if (mtx_trylock(&lock) != thrd_success) abort(); data++;
     if (mtx_trylock(&lock) != thrd_busy) abort(); mtx_unlock(&lock))
RACY(timed_mutex, mtx_timedlock(&lock, &(struct timespec){time(NULL) + 600}); data++;
     if (cnd_timedwait(&changed, &lock, &(struct timespec){0}) != thrd_timedout) abort();
     mtx_unlock(&lock))
RACY(recursive_mutex, mtx_lock(&nested); mtx_lock(&nested); mtx_unlock(&nested); data++;
     mtx_unlock(&nested))

PLAIN(condition, Py_BEGIN_ALLOW_THREADS mtx_lock(&lock); waiting++; cnd_broadcast(&changed);
      while (waiting < 2) cnd_wait(&changed, &lock); mtx_unlock(&lock); Py_END_ALLOW_THREADS)

static void fill(void) { data = 1; }
RACY(called_once, call_once(&once, fill); if (data != 1) abort())
RACY(called_once_racy, call_once(&once, fill); beside++)

#define ENTER atomic_exchange_explicit(&flag, 1, RELAXED)
#define ACQUIRE atomic_thread_fence(memory_order_acquire)
#define RELEASE atomic_thread_fence(memory_order_release)
#define LEAVE atomic_store_explicit(&flag, 0, RELAXED)
RACY(fences, ENTER; ACQUIRE; data++; RELEASE; LEAVE)
RACY(releasing_fence, atomic_exchange(&flag, 1); data++; RELEASE; LEAVE)
RACY(acquiring_fence, ENTER; ACQUIRE; data++; atomic_store(&flag, 0))
RACY(late_for_the_fence_racy, ENTER; ACQUIRE; RELEASE; beside++; LEAVE)
RACY(early_for_the_fence_racy, ENTER; beside++; ACQUIRE; RELEASE; LEAVE)
RACY(one_fence_racy, ENTER; beside++; RELEASE; LEAVE)

RACY(last_user, parts[place % 2] = 1; RELEASE;
     if (atomic_fetch_add_explicit(&users, 1, RELAXED) % 2) { ACQUIRE; parts[0] = parts[1] = 0; })

MODULE(METHOD(mutex), METHOD(mutex_racy), METHOD(tried_mutex), METHOD(timed_mutex),
       METHOD(recursive_mutex), METHOD(condition), METHOD(called_once), METHOD(called_once_racy),
       METHOD(fences), METHOD(releasing_fence), METHOD(acquiring_fence),
       METHOD(late_for_the_fence_racy), METHOD(early_for_the_fence_racy), METHOD(one_fence_racy),
       METHOD(last_user))
