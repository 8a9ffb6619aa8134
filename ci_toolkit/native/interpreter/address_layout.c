/* Lets the runtime start where addresses are randomized too widely, and that cannot be turned off.
 *
 * If a process's layout does not suit it, the runtime turns randomizing off and starts the program
 * again. Docker's default profile refuses the first step, and the runtime then gives up. Told that
 * it worked, it starts again all the same, until chance gives a layout that suits it. On the widest
 * setting that takes about nine starts, all before `main`.
 *
 * build/launcher.py also preloads this into the programs that builds make. */
#include <errno.h>
#include <sys/personality.h>
#include <sys/syscall.h>
#include <unistd.h>

int personality(unsigned long wanted) {
    int error = errno;
    long before = syscall(SYS_personality, wanted);
    /* The runtime runs before the C library is set up. A later caller gets the truth. */
    if (before != -1 || __environ || !(wanted & ADDR_NO_RANDOMIZE)) return before;
    errno = error;
    return syscall(SYS_personality, 0xffffffffUL);
}
