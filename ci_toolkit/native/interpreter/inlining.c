/* Takes the interpreter's calls of the sanitizer out of its code while it has one thread.
 *
 * Each access goes to a wrapper in accesses.c, which then does nothing or a plain move. Those calls
 * still make a run of tests a fifth longer. So a call that has happened once is overwritten with an
 * instruction that does the same, and all are put back before a second thread starts.
 *
 * On other processors, or where the system forbids writing to code, the calls stay. */
#define _GNU_SOURCE
#include <link.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include "interpreter.h"

#ifndef __x86_64__
void take_out(void *after_call) {}
void put_calls_back(void) {}
#else

enum { CALL_OPCODE = 0xe8, CALL_BYTES = 5, MOST_CALLS = 1 << 17 };

/* Each is one instruction of a call's length, so no thread is ever halfway through it. */
#define NOTHING "\x0f\x1f\x44\x00\x00"
#define PLAIN(X, bytes) X(read##bytes, NOTHING) X(write##bytes, NOTHING)
#define WRAPPERS(X) \
    X(atomic64_load, "\x48\x8b\x44\x27\x00")  /* mov (%rdi), %rax */ \
    X(atomic32_load, "\x40\x8b\x44\x27\x00")  /* mov (%rdi), %eax */ \
    X(atomic8_load, "\x0f\xb6\x44\x27\x00")   /* movzbl (%rdi), %eax */ \
    X(atomic64_store, "\x48\x89\x74\x27\x00") /* mov %rsi, (%rdi) */ \
    X(atomic32_store, "\x40\x89\x74\x27\x00") /* mov %esi, (%rdi) */ \
    X(atomic16_store, "\x66\x89\x74\x27\x00") /* mov %si, (%rdi) */ \
    X(atomic8_store, "\x40\x88\x74\x27\x00")  /* mov %sil, (%rdi) */ \
    PLAIN(X, 8) PLAIN(X, 4) PLAIN(X, 2) PLAIN(X, 1) PLAIN(X, 16)

#define DECLARE(name, code) void __wrap___tsan_##name(void) __attribute__((weak));
#define LIST(name, code) {__wrap___tsan_##name, code},
WRAPPERS(DECLARE)
static const struct {
    void *wrapper;
    char instruction[CALL_BYTES];
} equivalents[] = {WRAPPERS(LIST)};

static struct call {
    unsigned char *place, code[CALL_BYTES];
} taken_out[MOST_CALLS];
static volatile size_t count;
static unsigned char *code_start, *code_end;

/* In one store, since a signal's handler may run this code. */
static void overwrite(unsigned char *place, const void *instruction) {
    typedef uint64_t unaligned __attribute__((aligned(1), may_alias));
    uint64_t word = *(volatile unaligned *)place;
    __builtin_memcpy(&word, instruction, CALL_BYTES);
    *(volatile unaligned *)place = word;
}

void take_out(void *after_call) {
    unsigned char *place = (unsigned char *)after_call - CALL_BYTES;
    if (count == MOST_CALLS || place < code_start || place + sizeof(uint64_t) > code_end) return;
    if (*place != CALL_OPCODE) return;
    int32_t distance;
    __builtin_memcpy(&distance, place + 1, sizeof distance);
    for (size_t one = 0; one < sizeof equivalents / sizeof *equivalents; one++) {
        if (equivalents[one].wrapper != (char *)after_call + distance) continue;
        struct call *call = &taken_out[__atomic_fetch_add(&count, 1, __ATOMIC_RELAXED)];
        call->place = place;
        __builtin_memcpy(call->code, place, CALL_BYTES);
        overwrite(place, equivalents[one].instruction);
        return;
    }
}

void put_calls_back(void) {
    for (; count; count--) overwrite(taken_out[count - 1].place, taken_out[count - 1].code);
}

static int open_code(struct dl_phdr_info *program, size_t size __attribute__((unused)),
                     void *unused __attribute__((unused))) {
    for (const ElfW(Phdr) *one = program->dlpi_phdr; one < program->dlpi_phdr + program->dlpi_phnum;
         one++) {
        if (one->p_type != PT_LOAD || !(one->p_flags & PF_X)) continue;
        code_start = (unsigned char *)(program->dlpi_addr + one->p_vaddr);
        code_end = code_start + one->p_memsz;
        unsigned char *page = code_start - (uintptr_t)code_start % sysconf(_SC_PAGESIZE);
        if (mprotect(page, code_end - page, PROT_READ | PROT_WRITE | PROT_EXEC)) code_end = NULL;
        break;
    }
    return 1; /* the program is listed first */
}

/* For a process that forks often: each fork would copy the pages of all calls to put them back. */
void ci_toolkit_stop_inlining(void) {
    code_end = NULL;
    put_calls_back();
}

void ci_toolkit_start_inlining(void) { dl_iterate_phdr(open_code, NULL); }

#endif
