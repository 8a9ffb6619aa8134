/* without_guard landlock|seccomp COMMAND...: runs it as on a kernel that lacks that guard. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LANDLOCK_CREATE_RULESET = 444 };

int main(int count, char **words) {
    int is_landlock = count > 2 && !strcmp(words[1], "landlock");
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, is_landlock ? LANDLOCK_CREATE_RULESET : SYS_prctl, 0, 3),
        BPF_STMT(BPF_LD | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ, PR_SET_SECCOMP, 0, !is_landlock),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | (is_landlock ? ENOSYS : EINVAL)),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        return 125;
    execvp(words[2], words + 2);
    return 127;
}
