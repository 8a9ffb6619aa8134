/* Reads what the runtime keeps for each thread and offers no function for. Its layout is found by
 * experiment, so with an unknown runtime the callers go without. */
#include "unseen.h"

#define WORDS_SEARCHED 16
#define BYTES_SEARCHED 3072
#define EPOCH_MASK 0x3fff

void *__tsan_get_current_fiber(void) __attribute__((weak));
void __tsan_release(void *address) __attribute__((weak));
void __tsan_flush_memory(void) __attribute__((weak));

static int calls_word = -1, clock_offset, generation_offset;

/* The word that a call advances points behind the last entry of the thread's list of calls. */
bool find_list_of_calls(void) {
    if (calls_word >= 0 || !__tsan_testonly_shadow_stack_current_size) return calls_word >= 0;
    uintptr_t *volatile *state = __tsan_get_current_fiber();
    for (int word = 0; word < WORDS_SEARCHED && calls_word < 0; word++) {
        uintptr_t *before = state[word];
        __tsan_func_entry((void *)find_list_of_calls);
        uintptr_t *after = state[word];
        __tsan_func_exit();
        if (after == before + 1 && state[word] == before) calls_word = word;
    }
    return calls_word >= 0;
}

uintptr_t *end_of_calls(void) {
    return ((uintptr_t *volatile *)__tsan_get_current_fiber())[calls_word];
}

/* A thread's state starts with its slot and that slot's epoch, which each release advances. Its
 * clock holds, for every slot, the last epoch that is ordered before it. All clocks start again,
 * in a new generation, when the runtime forgets its records. */
#define STATE(type, offset) (*(volatile type *)((char *)__tsan_get_current_fiber() + (offset)))
#define SLOT STATE(uint8_t, 1)
#define EPOCH (STATE(uint16_t, 2) & EPOCH_MASK)

static bool follows_epoch(int offset) {
    for (int round = 0; round < 4; round++) {
        int before = EPOCH;
        if (STATE(uint16_t, offset) != before) return false;
        __tsan_release(&clock_offset);
        if (EPOCH != before + 1) return false;
    }
    return true;
}

static void start_generation(void) {
    __tsan_flush_memory();
    __tsan_release(&clock_offset); /* the thread notices it now */
}

bool find_clock(void) {
    if (generation_offset || !__tsan_release || !__tsan_flush_memory) return generation_offset;
    start_generation();
    /* It is aligned to 16 bytes only on x86-64. */
    for (int offset = 16; !clock_offset && offset < BYTES_SEARCHED - 512; offset += 4)
        if (follows_epoch(offset + 2 * SLOT)) clock_offset = offset;
    static uint64_t before[BYTES_SEARCHED / 8];
    for (int at = 0; at < BYTES_SEARCHED; at += 8) before[at / 8] = STATE(uint64_t, at);
    start_generation();
    int behind_clock = _Py_SIZE_ROUND_UP(clock_offset + 512, 8);
    for (int at = behind_clock; clock_offset && !generation_offset && at < BYTES_SEARCHED; at += 8)
        if (STATE(uint64_t, at) == before[at / 8] + 1) generation_offset = at;
    return generation_offset;
}

uint64_t this_moment(void) {
    return generation_offset ? STATE(uint64_t, generation_offset) << 32 | SLOT << 16 | EPOCH : 0;
}

/* Whether the runtime would report a race between an access then and one by this thread now. */
bool is_unordered(uint64_t moment) {
    return moment && moment >> 32 == this_moment() >> 32
           && STATE(uint16_t, clock_offset + 2 * (moment >> 16 & 0xff)) < (moment & EPOCH_MASK);
}

/* A lock in native code orders the lines that it guards, and they still ran concurrently if the two
 * calls did. So a visit to a line goes by what the thread knew when Python called native code. A
 * thread that Python did not call may be ordered by that very call, as by being joined. */
#define OUTSIDE_A_CALL (1 << 24)
static uint64_t clocks_at_entry[256][512 / sizeof(uint64_t)];
static PER_THREAD uint64_t entry;
static PER_THREAD const uintptr_t *calls_at_entry;

void note_entry(void) {
    if (!generation_offset) return;
    entry = this_moment(), calls_at_entry = end_of_calls();
    volatile uint64_t *now = &STATE(uint64_t, clock_offset), *kept = clocks_at_entry[SLOT];
    for (size_t at = 0; at < Py_ARRAY_LENGTH(*clocks_at_entry); at++) kept[at] = now[at];
}

void note_exit(const uintptr_t *end) {
    if (end <= calls_at_entry) calls_at_entry = NULL;
}

uint64_t moment_of_visit(void) { return this_moment() | (calls_at_entry ? 0 : OUTSIDE_A_CALL); }

bool visit_is_unordered(uint64_t moment) {
    uint8_t its = moment >> 16, own = entry >> 16;
    if (!generation_offset || !moment) return false;
    if (!calls_at_entry || moment & OUTSIDE_A_CALL || moment >> 32 != entry >> 32)
        return is_unordered(moment);
    return its != own && its != SLOT
           && ((volatile uint16_t *)clocks_at_entry[own])[its] < (moment & EPOCH_MASK);
}

END_UNSEEN
