/* A race between two call chains that the arguments spell, one digit a function.
 * The third argument chooses the memory: g(lobal), h(eap), or m(emset on the global). */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

char ZZ_global[64];
static char *target, how;
static atomic_int turn;
static volatile size_t width = 64;

typedef void Link(const char *rest);
Link Q, QZ, QZ_QZ, ZQ, Z_QQ, QQZ;
static Link *const links[] = {Q, QZ, QZ_QZ, ZQ, Z_QQ, QQZ};

#define LINK(name) \
    void name(const char *rest) { \
        if (*rest) links[*rest - '0'](rest + 1); \
        else if (how == 'm') memset(target, 0, width); \
        else *target = 1; \
    }

static void *run_first(void *chain) {
    while (atomic_load_explicit(&turn, memory_order_relaxed) < 1) sched_yield();
    links[*(char *)chain - '0']((char *)chain + 1);
    atomic_store_explicit(&turn, 2, memory_order_relaxed);
    while (atomic_load_explicit(&turn, memory_order_relaxed) < 3) sched_yield();
    return NULL;
}

static void *run_second(void *chain) {
    atomic_store_explicit(&turn, 1, memory_order_relaxed);
    while (atomic_load_explicit(&turn, memory_order_relaxed) < 2) sched_yield();
    links[*(char *)chain - '0']((char *)chain + 1);
    atomic_store_explicit(&turn, 3, memory_order_relaxed);
    return NULL;
}

static char *allocate_target(void) { return malloc(64); }

static void start_threads(char **chains) {
    pthread_t first, second;
    pthread_create(&first, NULL, run_first, chains[0]);
    pthread_create(&second, NULL, run_second, chains[1]);
    pthread_join(second, NULL);
    pthread_join(first, NULL);
}

int main(int count, char **words) {
    how = words[3][0];
    target = how == 'h' ? allocate_target() : ZZ_global;
    start_threads(words + 1);
}

#line 1 "/src/QZQ/ZZZ.c"
LINK(Q) LINK(QZ) LINK(QZ_QZ)
#line 1 "/src/QQQ.c"
LINK(ZQ) LINK(Z_QQ) LINK(QQZ)
