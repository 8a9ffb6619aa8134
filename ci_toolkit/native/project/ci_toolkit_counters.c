/* Linked into every library that a recipe builds. The compiler calls it from each basic block.
 * Outside a test run, and in any library but the project's own, it does nothing. */
#include "counters.h"

#pragma weak ci_toolkit_count_library
/* Weak, since a partial link may bring a second copy. */
#define OWN __attribute__((weak, visibility("hidden")))

static const uint32_t never;
static struct counted library = {.era = &never};

OWN void __sanitizer_cov_trace_pc_guard_init(uint32_t *start, uint32_t *end) {
    if (library.guards) return;
    library.guards = start, library.count = end - start;
    if (ci_toolkit_count_library) ci_toolkit_count_library(&library);
}

OWN void __sanitizer_cov_trace_pc_guard(uint32_t *guard) {
    if (*guard != *library.era) library.visit(&library, guard);
}

/* The host reads the table of addresses from the file. */
OWN void __sanitizer_cov_pcs_init(void) {}
