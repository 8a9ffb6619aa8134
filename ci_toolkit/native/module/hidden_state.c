/* Some functions of the C library keep state between their calls, where the sanitizer cannot see
 * it. Each call of one counts as a write to a global here, such as `strtok_state`. */
#include "imports.h"

#include <dlfcn.h>

void __tsan_write8_pc(void *address, void *caller) __attribute__((weak));

// clang-format off
#define EACH_STATE(m) \
    m(strtok) m(drand48) m(ecvt) m(fcvt) m(l64a) m(hsearch) m(getpwnam) m(getpwuid) m(getpwent) \
    m(getgrnam) m(getgrgid) m(getgrent) m(gethostbyname) m(gethostbyaddr) m(getservbyname) \
    m(getservbyport) m(getprotobyname) m(getprotobynumber) m(getmntent) m(getlogin) m(ttyname) \
    m(ptsname) m(crypt) m(getdate)
/* These use the state of another. */
#define EACH_SHARER(m) \
    m(lrand48, drand48) m(mrand48, drand48) m(srand48, drand48) m(hcreate, hsearch) \
    m(hdestroy, hsearch) m(setpwent, getpwent) m(endpwent, getpwent) m(setgrent, getgrent) \
    m(endgrent, getgrent)
// clang-format on

#define STATE(name) __attribute__((used)) static uint64_t name##_state;
#define SHARER(name, state) \
    static code *real_##name; \
    static word shown_##name(SIX_WORDS) { \
        __tsan_write8_pc(&state##_state, __builtin_return_address(0)); \
        __attribute__((musttail)) return real_##name(a, b, c, d, e, f); \
    }
#define OWNER(name) SHARER(name, name)
EACH_STATE(STATE)
EACH_STATE(OWNER)
EACH_SHARER(SHARER)

void show_hidden_state_to(const struct dl_phdr_info *library) {
    if (!__tsan_write8_pc) return;
#define SHOW(name, ...) \
    if (real_##name || (real_##name = dlsym(RTLD_DEFAULT, #name))) \
        redirect(library, #name, shown_##name);
    EACH_STATE(SHOW)
    EACH_SHARER(SHOW)
}

END_UNSEEN
