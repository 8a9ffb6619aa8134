/* What a library that was compiled with counters tells module/lines.c of itself. */
#include <stdint.h>

struct counted {
    uint32_t *guards, count; /* one for each basic block */
    /* A block is visited unless its guard holds the current era. */
    const volatile uint32_t *era;
    void (*visit)(struct counted *library, uint32_t *guard);
    void *notes; /* the visitor's */
};

void ci_toolkit_count_library(struct counted *library);
