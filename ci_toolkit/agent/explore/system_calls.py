"""The numbers of the system calls that confinement.py names: on x86-64, and on aarch64."""

import os

_IS_ARM = os.uname().machine == "aarch64"
ARCHITECTURE = 0xC00000B7 if _IS_ARM else 0xC000003E  # as seccomp tells it


def _numbers(table: str) -> dict[str, int]:
    entries = (entry.split("=") for entry in table.split())
    return {name: int(own) for name, both in entries if (own := both.split(",")[_IS_ARM])}


# These reach nothing but the process itself and what it has open.
HARMLESS = _numbers("""
    read=0,63 write=1,64 readv=19,65 writev=20,66 pread64=17,67 pwrite64=18,68 lseek=8,62
    close=3,57 fstat=5,80 newfstatat=262,79 statx=332,291 statfs=137,43 fstatfs=138,44
    faccessat=269,48 readlinkat=267,78 getdents64=217,61 getcwd=79,17 chdir=80,49 fchdir=81,50
    dup=32,23 dup3=292,24 pipe2=293,59 fcntl=72,25 fsync=74,82 fdatasync=75,83 ftruncate=77,46
    fadvise64=221,223 umask=95,166 memfd_create=319,279 mmap=9,222 munmap=11,215 mremap=25,216
    mprotect=10,226 madvise=28,233 msync=26,227 mincore=27,232 brk=12,214 futex=202,98
    set_robust_list=273,99 set_tid_address=218,96 rseq=334,293 membarrier=324,283
    sched_yield=24,124 sched_getaffinity=204,123 sched_getparam=143,121
    sched_getscheduler=145,120 getcpu=309,168 prctl=157,167 rt_sigaction=13,134
    rt_sigprocmask=14,135 rt_sigreturn=15,139 rt_sigsuspend=130,133 rt_sigtimedwait=128,137
    sigaltstack=131,132 restart_syscall=219,128 exit=60,93 exit_group=231,94 wait4=61,260
    waitid=247,95 nanosleep=35,101 clock_nanosleep=230,115 clock_gettime=228,113
    clock_getres=229,114 gettimeofday=96,169 ppoll=271,73 pselect6=270,72 epoll_create1=291,20
    epoll_ctl=233,21 epoll_pwait=281,22 eventfd2=290,19 getpid=39,172 getppid=110,173
    gettid=186,178 getuid=102,174 geteuid=107,175 getgid=104,176 getegid=108,177
    getrusage=98,165 getrlimit=97,163 times=100,153 uname=63,160 sysinfo=99,179
    getrandom=318,278 stat=4, lstat=6, access=21, readlink=89, dup2=33, pipe=22, poll=7,
    select=23, epoll_wait=232, pause=34, time=201, arch_prctl=158, sendto=44,206 recvfrom=45,207
    sendmsg=46,211 recvmsg=47,212 shutdown=48,210 getsockname=51,204 getsockopt=55,209
    flock=73,32 getpgid=121,155
""")
GUARDED_BY_LANDLOCK = _numbers("""
    mkdirat=258,34 unlinkat=263,35 renameat=264,38 renameat2=316,276 linkat=265,37
    symlinkat=266,36 mkdir=83, rmdir=84, unlink=87, rename=82, link=86, symlink=88,
""")
# Their arguments decide.
DOUBTFUL = _numbers("""
    openat=257,56 open=2, clone=56,220 clone3=435,435 kill=62,129 tgkill=234,131
    prlimit64=302,261 ioctl=16,29 socketpair=53,199
""")
