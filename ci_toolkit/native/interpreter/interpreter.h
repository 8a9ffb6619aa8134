/* What the files that are linked into the interpreter share. None of them is instrumented, so the
 * runtime sees neither their accesses nor their atomics. */
#include <stdbool.h>
#include <stdint.h>

#define PER_THREAD _Thread_local __attribute__((tls_model("local-exec")))
#define TAIL_CALL __attribute__((musttail)) return

void __real___tsan_func_entry(void *caller), __real___tsan_func_exit(void);
void __tsan_acquire(const volatile void *address), __tsan_release(const volatile void *address);

/* build.sh gives the runtime's atomic operations these names, so that fences.c can take theirs. */
#define RUNTIME(bits, name) __tsan_runtime_atomic##bits##_##name
#define EACH_UPDATE(m, bits) \
    m(bits, exchange, exchange_n) m(bits, fetch_add, fetch_add) m(bits, fetch_sub, fetch_sub) \
    m(bits, fetch_and, fetch_and) m(bits, fetch_or, fetch_or) m(bits, fetch_xor, fetch_xor) \
    m(bits, fetch_nand, fetch_nand)
#define DECLARE_UPDATE(bits, name, builtin) \
    uint##bits##_t RUNTIME(bits, name)(volatile uint##bits##_t *, uint##bits##_t, int);
#define DECLARE_ATOMICS(bits) \
    uint##bits##_t RUNTIME(bits, load)(volatile uint##bits##_t *, int); \
    void RUNTIME(bits, store)(volatile uint##bits##_t *, uint##bits##_t, int); \
    uint##bits##_t RUNTIME(bits, compare_exchange_val)(volatile uint##bits##_t *, uint##bits##_t, \
                                                       uint##bits##_t, int, int); \
    EACH_UPDATE(DECLARE_UPDATE, bits)
#define EACH_SIZE(m) m(8) m(16) m(32) m(64)
EACH_SIZE(DECLARE_ATOMICS)

/* alone.c */
extern bool ci_toolkit_is_alone;

#pragma GCC visibility push(hidden)

/* readers.c. Each is told of an atomic operation that the interpreter is about to make. */
bool may_release_lock(volatile void *lock, bool is_unlocking);
bool may_release_word(volatile void *word);
void before_loading_word(volatile void *word);

/* reclaiming.c */
extern const void *const reclaiming_clock;

/* inlining.c */
void take_out(void *after_call), put_calls_back(void);

#pragma GCC visibility pop
