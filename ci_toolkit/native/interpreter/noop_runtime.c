/* Stands where the sanitizer's runtime would, for programs that only help with a build.
 *
 * Linking CPython's instrumented objects against this file gives a second interpreter with the
 * same ABI and configuration that runs several times faster and detects nothing. It runs build
 * back ends and compiles bytecode. Tests never run on it: the planted race would be missed.
 */
#include <stdint.h>
#include <string.h>

#define IGNORE(name) void __tsan_##name(void) {}
#define IGNORE_SIZES(name) \
    IGNORE(name##1) IGNORE(name##2) IGNORE(name##4) IGNORE(name##8) IGNORE(name##16)

IGNORE(init)
IGNORE(func_entry)
IGNORE(func_exit)
IGNORE(vptr_read)
IGNORE(vptr_update)
IGNORE(read_range)
IGNORE(write_range)
IGNORE(acquire)
IGNORE(release)
IGNORE(ignore_thread_begin)
IGNORE(ignore_thread_end)
IGNORE_SIZES(read)
IGNORE_SIZES(write)
IGNORE_SIZES(read_write)
IGNORE_SIZES(unaligned_read)
IGNORE_SIZES(unaligned_write)
IGNORE_SIZES(unaligned_read_write)

void *__tsan_memcpy(void *to, const void *from, size_t size) { return memcpy(to, from, size); }
void *__tsan_memmove(void *to, const void *from, size_t size) { return memmove(to, from, size); }
void *__tsan_memset(void *to, int byte, size_t size) { return memset(to, byte, size); }

/* Atomics must still be atomic. Only a relaxed store is worth telling from the strongest order. */
#define STRONGEST __ATOMIC_SEQ_CST
#define UPDATE(bits, name, builtin) \
    uint##bits##_t __tsan_atomic##bits##_##name(uint##bits##_t *at, uint##bits##_t value) { \
        return __atomic_##builtin(at, value, STRONGEST); \
    }
#define COMPARE(bits, name) \
    int __tsan_atomic##bits##_compare_exchange_##name( \
            uint##bits##_t *at, uint##bits##_t *expected, uint##bits##_t value) { \
        return __atomic_compare_exchange_n(at, expected, value, 0, STRONGEST, STRONGEST); \
    }
#define ATOMICS(bits) \
    uint##bits##_t __tsan_atomic##bits##_load(uint##bits##_t *at) { \
        return __atomic_load_n(at, STRONGEST); \
    } \
    void __tsan_atomic##bits##_store(uint##bits##_t *at, uint##bits##_t value, int order) { \
        if (order == __ATOMIC_RELAXED) __atomic_store_n(at, value, __ATOMIC_RELAXED); \
        else __atomic_store_n(at, value, STRONGEST); \
    } \
    uint##bits##_t __tsan_atomic##bits##_compare_exchange_val( \
            uint##bits##_t *at, uint##bits##_t expected, uint##bits##_t value) { \
        __atomic_compare_exchange_n(at, &expected, value, 0, STRONGEST, STRONGEST); \
        return expected; \
    } \
    COMPARE(bits, strong) COMPARE(bits, weak) UPDATE(bits, exchange, exchange_n) \
    UPDATE(bits, fetch_add, fetch_add) UPDATE(bits, fetch_sub, fetch_sub) \
    UPDATE(bits, fetch_and, fetch_and) UPDATE(bits, fetch_or, fetch_or) \
    UPDATE(bits, fetch_xor, fetch_xor) UPDATE(bits, fetch_nand, fetch_nand)

ATOMICS(8)
ATOMICS(16)
ATOMICS(32)
ATOMICS(64)

void __tsan_atomic_thread_fence(void) { __atomic_thread_fence(STRONGEST); }
void __tsan_atomic_signal_fence(void) { __atomic_signal_fence(STRONGEST); }
