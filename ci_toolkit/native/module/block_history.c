/* Remembers which Python stack allocated and released each block, for AddressSanitizer's reports.
 * Blocks share the entries of one table, so an old one may have lost its own. */
#include "unseen.h"

#define ENTRIES (1 << 22)
/* Every allocation pays for these. */
#define FRAMES_OF_A_BLOCK 6

extern void (*ci_toolkit_python_of_report)(uintptr_t tokens[3]) __attribute__((weak));
int __sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const void *, size_t),
                                              void (*on_free)(const void *)) __attribute__((weak));
void *__asan_get_report_address(void) __attribute__((weak));
size_t __asan_get_alloc_stack(void *address, void **trace, size_t size, int *thread)
    __attribute__((weak));
const char *__asan_locate_address(void *address, char *name, size_t name_size, void **block,
                                  size_t *size) __attribute__((weak));

static struct history {
    uintptr_t block; /* inverted, so that LeakSanitizer does not take it for a reference */
    uintptr_t allocated, released;
} histories[ENTRIES];

static struct history *history_of(const void *block) {
    uintptr_t address = (uintptr_t)block;
    return &histories[(address / 32 + (address >> 32) * 40503) % ENTRIES];
}

static void on_malloc(const void *block, size_t Py_UNUSED(size)) {
    if (is_collecting_tests()) return;
    uintptr_t token = token_of_python_stack(NULL, FRAMES_OF_A_BLOCK);
    *history_of(block) = (struct history){~(uintptr_t)block, token, 0};
}

static void on_free(const void *block) {
    if (is_collecting_tests()) return;
    struct history *history = history_of(block);
    if (history->block != ~(uintptr_t)block) *history = (struct history){~(uintptr_t)block, 0, 0};
    /* A second release is the fault itself. */
    if (!history->released) history->released = token_of_python_stack(NULL, FRAMES_OF_A_BLOCK);
}

static void python_of_report(uintptr_t tokens[3]) {
    tokens[0] = token_of_python_stack(NULL, MOST_FRAMES);
    void *address = __asan_get_report_address ? __asan_get_report_address() : NULL, *block;
    int thread;
    size_t size;
    /* To locate any address but the heap's takes a lock, which the report holds. */
    if (!address || !__asan_get_alloc_stack(address, &block, 1, &thread)) return;
    __asan_locate_address(address, NULL, 0, &block, &size);
    struct history *history = history_of(block);
    if (history->block == ~(uintptr_t)block)
        tokens[1] = history->released, tokens[2] = history->allocated;
}

/* False under any other runtime, and the second time. */
bool add_python_to_reports(void) {
    if (!&ci_toolkit_python_of_report || ci_toolkit_python_of_report) return false;
    ci_toolkit_python_of_report = python_of_report;
    if (__asan_locate_address) __sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
    return true;
}

END_UNSEEN
