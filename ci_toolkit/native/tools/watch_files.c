/* watch_files LOG COMMAND...: runs a command, and adds to LOG each path that it or any of its
 * descendants names to the kernel. That sees static programs too, which a preloaded library misses.
 *
 * A record is one letter, a full path and a zero byte: `r` for a file that is opened or run, `p`
 * for one that is only looked for, `l` for a folder that is listed, `w` for what is made anew,
 * `a` for a file that is added to or touched, and `x` for one that is mapped as code.
 *
 * Each run of a script in the folder $CI_TOOLKIT_SHIMS gets a number, which then starts its records
 * and those of its descendants. The first are `c` for its working directory, `v` for each word, and
 * `e` for each variable. One that it has from us has no value there, since that may be a secret.
 *
 * A lone `u` says that this machine does not allow the watching. The command runs all the same.
 *
 * A seccomp filter stops a process at these calls alone, so all else runs at full speed.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <linux/filter.h>
#include <linux/seccomp.h>

/* What the headers of older systems lack. These numbers are the same on every processor. */
enum { OPENAT2 = 437, FACCESSAT2 = 439, GET_SYSCALL_INFO = 0x420e };
struct stopped_call {
    uint64_t header[3], number, arguments[6];
    uint32_t row; /* of CALLS, as the filter tells it */
};

enum { NONE = -1 };
/* The last three are positions among the call's arguments. */
static const struct call {
    int number;
    char letter;
    int folder, path, flags;
} CALLS[] = {
    {SYS_openat, 'r', 0, 1, 2},       {OPENAT2, 'r', 0, 1, NONE},
    {SYS_execve, 'r', NONE, 0, NONE}, {SYS_execveat, 'r', 0, 1, NONE},
    {SYS_linkat, 'r', 0, 1, NONE},    {SYS_newfstatat, 'p', 0, 1, 3},
    {SYS_statx, 'p', 0, 1, 2},        {SYS_faccessat, 'p', 0, 1, NONE},
    {FACCESSAT2, 'p', 0, 1, NONE},    {SYS_getdents64, 'l', 0, NONE, NONE},
    {SYS_mkdirat, 'w', 0, 1, NONE},   {SYS_renameat2, 'w', 2, 3, NONE},
    {SYS_mmap, 'x', 4, NONE, 2},
#ifdef SYS_renameat
    {SYS_renameat, 'w', 2, 3, NONE},
#endif
#ifdef SYS_open
    {SYS_open, 'r', NONE, 0, 1},      {SYS_link, 'r', NONE, 0, NONE},
    {SYS_stat, 'p', NONE, 0, NONE},   {SYS_lstat, 'p', NONE, 0, NONE},
    {SYS_access, 'p', NONE, 0, NONE}, {SYS_creat, 'w', NONE, 0, NONE},
    {SYS_mkdir, 'w', NONE, 0, NONE},  {SYS_rename, 'w', NONE, 1, NONE},
#endif
};
enum { CALL_COUNT = sizeof CALLS / sizeof *CALLS };

static int log_file;
static const char *shims;
/* By process: the number of the shim's run that it belongs to, or NONE. Zero until it is known. */
static int runs[1 << 22];

static int compare(const void *one, const void *other) { return strcmp(one, other); }

/* A second look at a file says nothing new, but the place of a second write does. */
static void record(int run, char letter, const char *text) {
    static void *recorded;
    char number[32] = "", *whole;
    if (run != NONE) sprintf(number, "%d.%d", getpid(), run);
    int length = asprintf(&whole, "%s%c%s", number, letter, text);
    char **kept = length > 0 && strchr("rplxu", letter) ? tsearch(whole, &recorded, compare) : NULL;
    if (length < 0 || ((!kept || *kept == whole) && write(log_file, whole, length + 1) <= length)) {
        perror("cannot record the files that the build reads");
        exit(1);
    }
    if (!kept || *kept != whole) free(whole);
}

static FILE *open_part(pid_t process, const char *part) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", process, part);
    return fopen(path, "re");
}

static int run_of(pid_t process) {
    if (!shims || process <= 1 || process == getpid()) return NONE;
    if (runs[process]) return runs[process];
    char line[256];
    pid_t parent = 0;
    FILE *status = open_part(process, "status");
    while (status && fgets(line, sizeof line, status) && !sscanf(line, "PPid: %d", &parent)) {
    }
    if (status) fclose(status);
    return runs[process] = run_of(parent);
}

/* A script's words start with its shell, and then its own path. */
static void record_start(pid_t process) {
    static int count;
    char link[64], folder[PATH_MAX] = "", *word = NULL;
    size_t room = 0;
    FILE *words = open_part(process, "cmdline"), *variables = open_part(process, "environ");
    snprintf(link, sizeof link, "/proc/%d/cwd", process);
    if (words && variables && getdelim(&word, &room, 0, words) > 0
        && getdelim(&word, &room, 0, words) > 0 && !strncmp(word, shims, strlen(shims))
        && readlink(link, folder, sizeof folder - 1) > 0) {
        record(runs[process] = ++count, 'c', folder);
        do record(count, 'v', word);
        while (getdelim(&word, &room, 0, words) > 0);
        while (getdelim(&word, &room, 0, variables) > 0) {
            for (char **own = environ; *own; own++)
                if (!strcmp(*own, word)) *strchrnul(word, '=') = 0;
            record(count, 'e', word);
        }
    }
    free(word);
    if (words) fclose(words);
    if (variables) fclose(variables);
}

static int install_filter(void) {
    struct sock_filter program[5 * CALL_COUNT + 2], *next = program;
    const struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    *next++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0);
    for (unsigned row = 0; row < CALL_COUNT; row++) {
        const struct call *call = &CALLS[row];
        /* Left out are a mapping of data, and what the C library makes of fstat(). */
        int is_mapping = call->letter == 'x';
        int goes_by_flags = is_mapping || (call->letter == 'p' && call->flags != NONE);
        *next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call->number, 0,
                                               goes_by_flags ? 4 : 1);
        if (goes_by_flags) {
            unsigned flags = offsetof(struct seccomp_data, args) + 8 * call->flags;
            *next++ = (struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, flags);
            *next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K,
                                                   is_mapping ? PROT_EXEC : AT_EMPTY_PATH,
                                                   is_mapping, !is_mapping);
            *next++ = allow;
        }
        *next++ = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE | row);
    }
    *next++ = allow;
    struct sock_fprog filter = {next - program, program};
    /* Without the flag, older kernels slow a filtered process down to guard it against Spectre. */
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
           || syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                      &filter);
}

static void read_text(pid_t process, uint64_t address, char text[PATH_MAX]) {
    /* Whole words only, since one that straddles the end of a mapping cannot be read. */
    size_t length = 0, skipped = address % sizeof(long);
    for (address -= skipped; length + sizeof(long) < PATH_MAX; address += sizeof(long)) {
        errno = 0;
        long word = ptrace(PTRACE_PEEKDATA, process, address, NULL);
        if (errno) break;
        size_t size = sizeof word - skipped;
        memcpy(text + length, (char *)&word + skipped, size);
        if (memchr(text + length, 0, size)) return;
        length += size;
        skipped = 0;
    }
    text[0] = 0; /* the kernel refuses it as well */
}

static void record_call(pid_t process) {
    struct stopped_call stopped = {0};
    if (syscall(SYS_ptrace, GET_SYSCALL_INFO, process, sizeof stopped, &stopped) < 0) {
        if (errno != ESRCH) record(NONE, 'u', "");
        return;
    }
    if (stopped.row >= CALL_COUNT) return;
    const struct call *call = &CALLS[stopped.row];
    char letter = call->letter, path[PATH_MAX] = "", folder[PATH_MAX] = "";
    if (letter == 'r' && call->flags != NONE) {
        uint64_t flags = stopped.arguments[call->flags];
        if ((flags & O_ACCMODE) == O_WRONLY) letter = 'a';
        if (flags & (O_TRUNC | O_EXCL)) letter = 'w';
    }
    if (call->path != NONE) read_text(process, stopped.arguments[call->path], path);
    if (path[0] != '/') {
        int descriptor = call->folder == NONE ? AT_FDCWD : (int)stopped.arguments[call->folder];
        char link[64];
        if (descriptor == AT_FDCWD)
            snprintf(link, sizeof link, "/proc/%d/cwd", process);
        else
            snprintf(link, sizeof link, "/proc/%d/fd/%d", process, descriptor);
        if (readlink(link, folder, sizeof folder - 1) < 0 || folder[0] != '/') return;
    }
    char whole[2 * PATH_MAX + 1];
    snprintf(whole, sizeof whole, "%s%s%s", folder, *folder && *path ? "/" : "", path);
    record(run_of(process), letter, whole);
}

/* Returns how `command` ended. */
static int follow(pid_t command) {
    for (;;) {
        int status;
        pid_t process = waitpid(-1, &status, __WALL);
        if (process < 0) exit(1);
        if (!WIFSTOPPED(status)) {
            if (process == command) return status;
            runs[process] = 0;
            continue;
        }
        int event = status >> 16;
        long signal_number = WSTOPSIG(status);
        if (event == PTRACE_EVENT_SECCOMP) record_call(process);
        if (event == PTRACE_EVENT_EXEC && shims) record_start(process);
        if (event == PTRACE_EVENT_STOP && signal_number != SIGTRAP)
            ptrace(PTRACE_LISTEN, process, NULL, NULL); /* it was told to stop, and stays so */
        else
            ptrace(PTRACE_CONT, process, NULL, event ? 0 : signal_number);
    }
}

int main(int count, char **words) {
    int is_followed[2];
    if (count < 3) return 2;
    shims = getenv("CI_TOOLKIT_SHIMS");
    log_file = open(words[1], O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    pid_t command = log_file < 0 || pipe2(is_followed, O_CLOEXEC) ? -1 : fork();
    if (command < 0) {
        perror(words[1]);
        return 1;
    }
    if (command == 0) {
        char yes;
        close(is_followed[1]);
        if (read(is_followed[0], &yes, 1) != 1 || install_filter()) record(NONE, 'u', "");
        execvp(words[2], words + 2);
        fprintf(stderr, "%s: %s\n", words[2], errno == ENOENT ? "not found" : strerror(errno));
        _exit(127);
    }
    /* A server that the build leaves behind ends with us: unwatched, it could open no file. */
    long options = PTRACE_O_TRACESECCOMP | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK
                   | PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_EXITKILL;
    if (ptrace(PTRACE_SEIZE, command, NULL, options) == 0 && write(is_followed[1], "y", 1) != 1)
        return 1;
    close(is_followed[1]);
    int status = follow(command);
    if (WIFEXITED(status)) return WEXITSTATUS(status);
    prctl(PR_SET_DUMPABLE, 0);
    signal(WTERMSIG(status), SIG_DFL);
    raise(WTERMSIG(status));
    return 128 + WTERMSIG(status);
}
