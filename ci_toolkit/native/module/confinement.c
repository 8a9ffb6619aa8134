/* Keeps the calls that exploring makes from reaching outside their process and its scratch folder.
 *
 * Landlock allows writes in that folder alone. A seccomp filter allows only the system calls that
 * computing needs: no socket, no new process, no signal to another, no change of a file's mode. */
#include <Python.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

/* Spelled out, since the machine's headers may be older than its kernel. */
enum { CREATE_RULESET = 444, ADD_RULE = 445, RESTRICT_SELF = 446, CLONE_3 = 435 };
enum { ASK_VERSION = 1, PATH_BENEATH = 1 };
enum { WRITE_FILE = 1 << 1, REMOVE_OR_MAKE = 0x1ff0, MAKE_DEVICE = 1 << 6 | 1 << 11 };
enum { REFER = 1 << 13, TRUNCATE = 1 << 14 };

static bool allow_beneath(int rules, const char *path, uint64_t access) {
    struct __attribute__((packed)) {
        uint64_t access;
        int32_t parent;
    } rule = {access, open(path, O_PATH | O_CLOEXEC)};
    bool is_added = !syscall(ADD_RULE, rules, PATH_BENEATH, &rule, 0);
    close(rule.parent);
    return is_added;
}

/* The version of Landlock that now guards the files, or 0. */
static int restrict_writes(const char *folder) {
    int version = syscall(CREATE_RULESET, NULL, 0, ASK_VERSION);
    uint64_t writes =
        WRITE_FILE | REMOVE_OR_MAKE | (version > 1) * REFER | (version > 2) * TRUNCATE;
    int rules = version > 0 ? syscall(CREATE_RULESET, &writes, sizeof writes, 0) : -1;
    if (rules < 0) return 0;
    bool is_guarded = allow_beneath(rules, folder, writes & ~MAKE_DEVICE)
                      && allow_beneath(rules, "/dev/null", WRITE_FILE)
                      && !syscall(RESTRICT_SELF, rules, 0);
    close(rules);
    return is_guarded ? version : 0;
}

// clang-format off
static const int harmless[] = {
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_lseek, SYS_close,
    SYS_fstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_faccessat, SYS_readlinkat,
    SYS_getdents64, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_dup, SYS_dup3, SYS_pipe2, SYS_fcntl,
    SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_fadvise64, SYS_umask, SYS_memfd_create,
    SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore, SYS_brk,
    SYS_futex, SYS_set_robust_list, SYS_set_tid_address, SYS_rseq, SYS_membarrier, SYS_sched_yield,
    SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler, SYS_getcpu, SYS_prctl,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigsuspend, SYS_rt_sigtimedwait,
    SYS_sigaltstack, SYS_restart_syscall, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid,
    SYS_nanosleep, SYS_clock_nanosleep, SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday,
    SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_eventfd2,
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid,
    SYS_getrusage, SYS_getrlimit, SYS_times, SYS_uname, SYS_sysinfo, SYS_getrandom,
#ifdef __x86_64__
    SYS_stat, SYS_lstat, SYS_access, SYS_readlink, SYS_dup2, SYS_pipe, SYS_poll, SYS_select,
    SYS_epoll_wait, SYS_pause, SYS_time, SYS_arch_prctl,
#endif
};
static const int guarded_by_landlock[] = {
    SYS_mkdirat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_linkat, SYS_symlinkat,
#ifdef __x86_64__
    SYS_mkdir, SYS_rmdir, SYS_unlink, SYS_rename, SYS_link, SYS_symlink,
#endif
};
// clang-format on
#ifdef __x86_64__
#define ARCHITECTURE AUDIT_ARCH_X86_64
#else
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#endif

#define ALLOW SECCOMP_RET_ALLOW
#define REFUSE (SECCOMP_RET_ERRNO | EPERM)

struct filter {
    struct sock_filter steps[512];
    unsigned short length;
};

static void add(struct filter *filter, int code, uint32_t value, int if_true, int if_false) {
    filter->steps[filter->length++] = (struct sock_filter){code, if_true, if_false, value};
}

static void answer(struct filter *filter, int call, uint32_t verdict) {
    add(filter, BPF_JMP | BPF_JEQ, call, 0, 1);
    add(filter, BPF_RET, verdict, 0, 0);
}

/* Allows the call if the masked bits of that argument have the value. */
static void allow_if(struct filter *filter, int call, int argument, uint32_t mask, uint32_t value) {
    add(filter, BPF_JMP | BPF_JEQ, call, 0, 5);
    add(filter, BPF_LD | BPF_ABS, offsetof(struct seccomp_data, args[argument]), 0, 0);
    add(filter, BPF_ALU | BPF_AND, mask, 0, 0);
    add(filter, BPF_JMP | BPF_JEQ, value, 0, 1);
    add(filter, BPF_RET, ALLOW, 0, 0);
    add(filter, BPF_LD | BPF_ABS, offsetof(struct seccomp_data, nr), 0, 0);
}

static void allow_opening(struct filter *filter, int call, int flags, int landlock) {
    allow_if(filter, call, flags, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY);
    if (!landlock) return;
    /* Before its third version, Landlock lets a file be emptied by opening it to read. */
    allow_if(filter, call, flags, O_TRUNC, 0);
    allow_if(filter, call, flags, O_ACCMODE, O_WRONLY);
    allow_if(filter, call, flags, O_ACCMODE, O_RDWR);
}

/* Without Landlock nothing may be written, in the scratch folder either. */
static bool restrict_calls(int landlock) {
    struct filter filter = {.length = 0};
    add(&filter, BPF_LD | BPF_ABS, offsetof(struct seccomp_data, arch), 0, 0);
    add(&filter, BPF_JMP | BPF_JEQ, ARCHITECTURE, 1, 0);
    add(&filter, BPF_RET, REFUSE, 0, 0);
    add(&filter, BPF_LD | BPF_ABS, offsetof(struct seccomp_data, nr), 0, 0);
    for (size_t at = 0; at < Py_ARRAY_LENGTH(harmless); at++) answer(&filter, harmless[at], ALLOW);
    for (size_t at = 0; landlock && at < Py_ARRAY_LENGTH(guarded_by_landlock); at++)
        answer(&filter, guarded_by_landlock[at], ALLOW);
    allow_opening(&filter, SYS_openat, 2, landlock);
#ifdef SYS_open
    allow_opening(&filter, SYS_open, 1, landlock);
#endif
    /* Its flags are behind a pointer, which a filter cannot follow. libc then uses clone. */
    answer(&filter, CLONE_3, SECCOMP_RET_ERRNO | ENOSYS);
    allow_if(&filter, SYS_clone, 0, CLONE_THREAD, CLONE_THREAD);
    allow_if(&filter, SYS_kill, 0, ~0u, getpid());
    allow_if(&filter, SYS_tgkill, 0, ~0u, getpid());
    allow_if(&filter, SYS_prlimit64, 2, ~0u, 0);
    allow_if(&filter, SYS_ioctl, 1, ~0u, FIOCLEX);
    allow_if(&filter, SYS_ioctl, 1, ~0u, TCGETS);
    add(&filter, BPF_RET, REFUSE, 0, 0);
    return !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                  &(struct sock_fprog){filter.length, filter.steps});
}

/* confine(folder): for this thread and those that it starts. Gives (has Landlock, has seccomp). */
PyObject *ci_toolkit_confine(PyObject *Py_UNUSED(module), PyObject *folder) {
    PyObject *path;
    if (!PyUnicode_FSConverter(folder, &path)) return NULL;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    int landlock = restrict_writes(PyBytes_AS_STRING(path));
    Py_DECREF(path);
    return Py_BuildValue("NN", PyBool_FromLong(landlock),
                         PyBool_FromLong(restrict_calls(landlock)));
}
