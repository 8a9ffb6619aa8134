/* Stands between the interpreter and the sanitizer's runtime. The linker sends the interpreter's
 * calls of each function to the wrapper of that name. Libraries do not come here. */
#include "interpreter.h"

#define WRAP(type, name, parameters, arguments, real, when_alone, otherwise) \
    type __wrap___tsan_##name parameters { \
        if (ci_toolkit_is_alone) { when_alone; } \
        otherwise; \
        TAIL_CALL real arguments; \
    }
#define TELL take_out(__builtin_return_address(0))

#define ACCESS(name) \
    void __real___tsan_##name(void *at); \
    WRAP(void, name, (void *at), (at), __real___tsan_##name, TELL; return, )
#define ACCESSES(kind, bytes) ACCESS(kind##read##bytes) ACCESS(kind##write##bytes)
ACCESSES(, 1)
ACCESSES(, 2)
ACCESSES(, 4)
ACCESSES(, 8)
ACCESSES(, 16)
ACCESSES(unaligned_, 2)
ACCESSES(unaligned_, 4)
ACCESSES(unaligned_, 8)
ACCESSES(unaligned_, 16)

/* The runtime delivers a pending signal in an atomic operation. So it still gets one for every
 * 256 bytecodes, which are loaded by 16 bits, and for every 256 calls. */
static uint8_t bytecodes, calls;

/* A PyMutex has 8 bits, of which the lowest says that it is locked. */
#define MAY_RELEASE(bits, is_unlocking) \
    (bits == 8 ? may_release_lock(at, is_unlocking) : bits != 32 || may_release_word(at))

#define ATOMIC(bits, type, name, parameters, arguments, when_alone, otherwise) \
    WRAP(type, atomic##bits##_##name, parameters, arguments, RUNTIME(bits, name), when_alone, \
         otherwise)
#define UPDATE(bits, name, builtin) \
    ATOMIC(bits, uint##bits##_t, name, \
           (volatile uint##bits##_t *at, uint##bits##_t value, int order), (at, value, order), \
           return __atomic_##builtin(at, value, __ATOMIC_SEQ_CST), \
           if (at == reclaiming_clock) order = __ATOMIC_RELAXED)
#define ATOMICS(bits) \
    ATOMIC(bits, uint##bits##_t, load, (volatile uint##bits##_t *at, int order), (at, order), \
           if (bits != 16) TELL; if (bits != 16 || ++bytecodes) return *at, \
           if (bits == 32) before_loading_word(at)) \
    ATOMIC(bits, void, store, (volatile uint##bits##_t *at, uint##bits##_t value, int order), \
           (at, value, order), TELL; *at = value; return, \
           if (!MAY_RELEASE(bits, true)) order = __ATOMIC_RELAXED) \
    ATOMIC(bits, uint##bits##_t, compare_exchange_val, \
           (volatile uint##bits##_t *at, uint##bits##_t expected, uint##bits##_t value, int order, \
            int order_of_failure), \
           (at, expected, value, order, order_of_failure), \
           return __sync_val_compare_and_swap(at, expected, value), \
           if (!MAY_RELEASE(bits, !(value & 1))) order = order_of_failure = __ATOMIC_ACQUIRE) \
    EACH_UPDATE(UPDATE, bits)
EACH_SIZE(ATOMICS)

/* The interpreter's own fences stay unknown to the runtime: they would only hide races. */
void __wrap___tsan_atomic_thread_fence(void) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

/* A test run redirects these, to note the Python line behind each call as a made-up address. */
void (*ci_toolkit_on_entry)(void *caller) = __real___tsan_func_entry;
void (*ci_toolkit_on_exit)(void) = __real___tsan_func_exit;

void __wrap___tsan_func_entry(void *caller) { ci_toolkit_on_entry(caller); }

void __wrap___tsan_func_exit(void) {
    if (ci_toolkit_is_alone && !++calls) RUNTIME(8, load)(&calls, __ATOMIC_RELAXED);
    ci_toolkit_on_exit();
}

/* With the runtime's bit for foreign code set in a made-up address, the runtime asks for its name
 * here and searches no module. */
const unsigned long ci_toolkit_foreign_bit = 1UL << 60;
typedef void add_frame(void *stack, const char *function, const char *file, int line, int column);

void __tsan_symbolize_external_ex(unsigned long address, add_frame *add, void *stack) {
    static char text[] = "<null> (00000000000000)";
    address -= ci_toolkit_foreign_bit;
    for (int at = 21; at > 7; at--, address /= 10) text[at] = '0' + address % 10;
    add(stack, "<null>", text, 0, 0);
}
