/* Keeps the reclaiming of memory from ordering threads all the time.
 *
 * Memory that others may be reading without a lock is freed only once each of them has passed a
 * safe point. Asking whether they have orders this thread after all of them, and the allocator asks
 * whenever it wants a page. "Not yet" is always a possible answer, so it gets that one, and a true
 * one only once a second or while a collection orders all threads anyway. */
#define Py_BUILD_CORE
#include <Python.h>
#include <internal/pycore_runtime.h>

#include "interpreter.h"

#define PATIENCE_NANOSECONDS 1000000000

/* Whoever retires memory advances this, and every thread reads it at its safe points. Nothing else
 * is handed over that way, so accesses.c lets it release nothing. */
const void *const reclaiming_clock = &_PyRuntime._main_interpreter.qsbr.wr_seq;

static PER_THREAD PyTime_t refusing_since;
/* Waiting memory is asked about piece by piece. One true answer serves all that was waiting. */
static PER_THREAD uint64_t answered_until;

__typeof__(_Py_qsbr_poll) __real__Py_qsbr_poll;

bool __wrap__Py_qsbr_poll(struct _qsbr_thread_state *state, uint64_t goal) {
    PyThreadState *thread = state->tstate;
    bool has_company = thread && (thread->prev || thread->next);
    if (has_company && !thread->interp->stoptheworld.world_stopped && goal > answered_until) {
        PyTime_t now;
        PyTime_MonotonicRaw(&now);
        if (!refusing_since) refusing_since = now;
        if (now - refusing_since < PATIENCE_NANOSECONDS) return false;
        answered_until = _Py_qsbr_shared_current(state->shared);
    }
    refusing_since = 0;
    return __real__Py_qsbr_poll(state, goal);
}
