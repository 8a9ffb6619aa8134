/* For files that work beneath the sanitizer: it sees nothing of what follows this header, so their
 * atomics order no threads. They must not call what it intercepts, such as malloc or memcpy.
 * Each such file ends with END_UNSEEN. */
#pragma clang attribute push(__attribute__((disable_sanitizer_instrumentation)), \
                             apply_to = function)
#pragma clang attribute push(__attribute__((no_sanitize("undefined"))), apply_to = function)
#define END_UNSEEN _Pragma("clang attribute pop") _Pragma("clang attribute pop")

#define Py_BUILD_CORE_MODULE
#include <Python.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define PER_THREAD _Thread_local __attribute__((tls_model("initial-exec")))

/* Weak, so that the module also loads in an interpreter without the runtime. */
void __tsan_func_entry(void *caller) __attribute__((weak));
void __tsan_func_exit(void) __attribute__((weak));
uintptr_t __tsan_testonly_shadow_stack_current_size(void) __attribute__((weak));

#pragma GCC visibility push(hidden)

/* runtime_state.c */
bool find_list_of_calls(void);
uintptr_t *end_of_calls(void);
bool find_clock(void);
uint64_t this_moment(void);
bool is_unordered(uint64_t moment);
void note_entry(void), note_exit(const uintptr_t *end);
uint64_t moment_of_visit(void);
bool visit_is_unordered(uint64_t moment);

/* holders.c */
int name_holder_in_reports(int descriptor);

/* native_calls.c */
struct operation {
    PyObject *name, *type;
    uintptr_t code, size;
    struct operation *next;
    _Atomic uint64_t last_call;
    atomic_bool is_reached, is_concurrent;
};
struct operation *operation_entered(uintptr_t address);

/* python_stacks.c. No code lies at such addresses, which are the runtime's own. */
#define IS_TOKEN(address) (((address) >> 44 & 0xffff) == 1)
void store_stacks_at(const char *prefix);
#define MOST_FRAMES 32
uintptr_t token_of_python_stack(const struct operation *called, int most_frames);

bool add_python_to_reports(void); /* block_history.c */
bool is_collecting_tests(void);   /* lines.c */

#pragma GCC visibility pop
