/* Teaches the runtime the fences of libraries, whose atomic operations all come through here.
 *
 * A releasing fence releases to a token. A later change of an atomic leaves that token at the
 * atomic's address, and whoever acquires the atomic acquires its tokens too. An acquiring fence
 * acquires the atomics that its thread has just read. So what lies on the wrong side of a fence
 * still races. Where a table is full, more is ordered and never less. */
#include "interpreter.h"

#include <stddef.h>

enum { TOKENS = 4096, BUCKETS = 2048, WAYS = 8, READS_KEPT = 64 };

static char tokens[TOKENS];
static _Atomic unsigned tokens_taken;
static PER_THREAD char *token;
static PER_THREAD unsigned thread_number;
static PER_THREAD volatile void *reads[READS_KEPT];
static PER_THREAD size_t read_count;

/* One for each thread, since a count that several of them change hands on the fences of all. */
static struct mark {
    volatile void *_Atomic address;
    _Atomic unsigned thread_number;
    char *_Atomic token;
} marks[BUCKETS][WAYS];

static struct mark *bucket_of(volatile void *address) {
    return marks[(uintptr_t)address * 0x9e3779b97f4a7c15 >> 48 & (BUCKETS - 1)];
}

static void leave_token(volatile void *address) {
    struct mark *bucket = bucket_of(address);
    for (struct mark *mark = bucket; mark < bucket + WAYS; mark++) {
        unsigned owner = 0;
        if (__c11_atomic_compare_exchange_strong(&mark->thread_number, &owner, thread_number,
                                                 __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)
            || (owner == thread_number && mark->address == address)) {
            mark->token = token;
            mark->address = address;
            return;
        }
    }
    __tsan_release(address);
}

static void acquire_tokens(volatile void *address) {
    struct mark *bucket = bucket_of(address);
    for (struct mark *mark = bucket; tokens_taken && mark < bucket + WAYS; mark++)
        if (mark->address == address) __tsan_acquire(mark->token);
}

static bool acquires(int order) { return order != __ATOMIC_RELAXED && order != __ATOMIC_RELEASE; }
static bool releases(int order) { return order >= __ATOMIC_RELEASE; }

void __tsan_atomic_thread_fence(int order) {
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (acquires(order)) {
        for (size_t at = 0; at < read_count && at < READS_KEPT; at++) {
            __tsan_acquire(reads[at]);
            acquire_tokens(reads[at]);
        }
        read_count = 0;
    }
    if (releases(order)) {
        unsigned number = ++tokens_taken;
        thread_number = thread_number ?: number;
        token = &tokens[number % TOKENS];
        __tsan_release(token);
    }
}

static void before_changing(volatile void *address, int order) {
    if (token && !releases(order)) leave_token(address);
}

static void note_read(volatile void *address) {
    if (!read_count || reads[(read_count - 1) % READS_KEPT] != address)
        reads[read_count++ % READS_KEPT] = address;
}

/* Only a tail call keeps this file out of a report, but tokens must be sought after the read. */
#define READ(call, is_acquiring) \
    if (!acquires(order)) note_read(at); \
    if (!(is_acquiring)) TAIL_CALL call; \
    __real___tsan_func_entry(__builtin_return_address(0)); \
    __auto_type result = call; \
    __real___tsan_func_exit(); \
    acquire_tokens(at); \
    return result

#define UPDATE(bits, name, builtin) \
    uint##bits##_t __tsan_atomic##bits##_##name(volatile uint##bits##_t *at, uint##bits##_t value, \
                                                int order) { \
        before_changing(at, order); \
        READ(RUNTIME(bits, name)(at, value, order), acquires(order)); \
    }
#define ATOMICS(bits) \
    uint##bits##_t __tsan_atomic##bits##_load(volatile uint##bits##_t *at, int order) { \
        READ(RUNTIME(bits, load)(at, order), acquires(order)); \
    } \
    void __tsan_atomic##bits##_store(volatile uint##bits##_t *at, uint##bits##_t value, \
                                     int order) { \
        before_changing(at, order); \
        TAIL_CALL RUNTIME(bits, store)(at, value, order); \
    } \
    uint##bits##_t __tsan_atomic##bits##_compare_exchange_val( \
            volatile uint##bits##_t *at, uint##bits##_t expected, uint##bits##_t value, int order, \
            int order_of_failure) { \
        before_changing(at, order); \
        if (!acquires(order_of_failure)) note_read(at); \
        READ(RUNTIME(bits, compare_exchange_val)(at, expected, value, order, order_of_failure), \
             acquires(order) || acquires(order_of_failure)); \
    } \
    EACH_UPDATE(UPDATE, bits)
EACH_SIZE(ATOMICS)
