/* narrow_layout COMMAND...: runs it as a container does on a host that randomizes addresses widely.
 *
 * Like Docker's default profile, it refuses to turn randomizing off. A huge limit on the stack moves
 * the libraries down to the edge of the sanitizer's range, so that they often fall outside it. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int count, char **words) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_personality, 0, 3),
        BPF_STMT(BPF_LD | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ, ADDR_NO_RANDOMIZE, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    struct rlimit stack = {23L << 38, RLIM_INFINITY}; /* 5.75 of the range's 6 TiB */
    if (count < 2 || setrlimit(RLIMIT_STACK, &stack) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        return 125;
    execvp(words[1], words + 1);
    return 127;
}
