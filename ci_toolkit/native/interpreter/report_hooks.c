/* Adds Python's stacks to the reports of AddressSanitizer and UBSan, and has UBSan report a line
 * again in the next test. */
#define _GNU_SOURCE
#include <link.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MOST_SILENCED 1024

/* The runtime's own, which writes into its log. */
void print(const char *format, ...) __asm__("_ZN11__sanitizer6PrintfEPKcz");
/* module/block_history.c sets it. It gives the tokens of the access, release and allocation. */
void (*ci_toolkit_python_of_report)(uintptr_t tokens[3]);

/* sanitizer/tokens.py reads the line. */
void __sanitizer_report_error_summary(const char *summary) {
    if (ci_toolkit_python_of_report) {
        uintptr_t tokens[3] = {0};
        ci_toolkit_python_of_report(tokens);
        int pid = syscall(SYS_getpid);
        print("Python stacks of process %d: %zx %zx %zx\n", pid, tokens[0], tokens[1], tokens[2]);
    }
    print("%s\n", summary);
}

/* For a process that has lost its variables. */
const char *__ubsan_default_options(void) { return "print_stacktrace=1"; }

/* What the compiler keeps for each check. UBSan silences one by overwriting its column. */
static struct place {
    const char *file;
    unsigned line, column;
} silenced[MOST_SILENCED];
static atomic_uint silenced_count;

void __ubsan_get_current_report_data(const char **kind, const char **message, const char **file,
                                     unsigned *line, unsigned *column, char **address);

void __ubsan_on_report(void) {
    struct place *place = &silenced[silenced_count++ % MOST_SILENCED];
    const char *any;
    __ubsan_get_current_report_data(&any, &any, &place->file, &place->line, &place->column,
                                    (char **)&any);
}

static int restore_in(struct dl_phdr_info *library, size_t size __attribute__((unused)),
                      void *count) {
    const ElfW(Phdr) *end = library->dlpi_phdr + library->dlpi_phnum;
    for (const ElfW(Phdr) *part = library->dlpi_phdr; part < end; part++) {
        if (part->p_type != PT_LOAD || !(part->p_flags & PF_W)) continue;
        uintptr_t start = library->dlpi_addr + part->p_vaddr, at = (start + 7) / 8 * 8;
        for (; at + sizeof(struct place) <= start + part->p_filesz; at += 8) {
            struct place *place = (struct place *)at;
            for (unsigned one = 0; place->column == ~0U && one < *(unsigned *)count; one++)
                if (place->file == silenced[one].file && place->line == silenced[one].line)
                    place->column = silenced[one].column;
        }
    }
    return 0;
}

void ci_toolkit_report_again(void) {
    unsigned count = atomic_exchange(&silenced_count, 0);
    count = count < MOST_SILENCED ? count : MOST_SILENCED;
    if (count) dl_iterate_phdr(restore_in, &count);
}
