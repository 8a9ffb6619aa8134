// One fault for each kind of ThreadSanitizer report. The first argument chooses it.
#include <atomic>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// Weak, because gcc's runtime lacks some of them.
extern "C" {
__attribute__((weak)) void *__tsan_external_register_tag(const char *type);
__attribute__((weak)) void __tsan_external_write(void *address, void *caller, void *tag);
__attribute__((weak)) void __tsan_check_no_mutexes_held();
void __tsan_mutex_pre_lock(void *address, unsigned flags);
void __tsan_mutex_post_lock(void *address, unsigned flags, int recursion);
}

// Relaxed atomics order the two threads in time without a happens-before edge.
static std::atomic<int> turn;
static void (*first_step)(), (*second_step)();

static void *first_thread(void *) {
    while (turn.load(std::memory_order_relaxed) < 1) sched_yield();
    first_step();
    turn.store(2, std::memory_order_relaxed);
    while (turn.load(std::memory_order_relaxed) < 3) sched_yield();
    return nullptr;
}

static void *second_thread(void *) {
    turn.store(1, std::memory_order_relaxed);
    while (turn.load(std::memory_order_relaxed) < 2) sched_yield();
    second_step();
    turn.store(3, std::memory_order_relaxed);
    return nullptr;
}

static void in_turns(void (*first)(), void (*second)()) {
    pthread_t a, b;
    first_step = first;
    second_step = second;
    pthread_create(&a, nullptr, first_thread, nullptr);
    pthread_create(&b, nullptr, second_thread, nullptr);
    pthread_join(a, nullptr);
    pthread_join(b, nullptr);
}

volatile long total;
static volatile long *block;
static volatile size_t width = 64;
char left[64], right[64];
static int descriptor;
static void *tag;

static void store_total() { total = 1; }
static void load_total() { (void)total; }
static void make_block() { block = (long *)malloc(sizeof(long)); }
static void store_block() { *block = 1; }
static void free_block() { free((void *)block); }
static void clear_left() { memset(left, 0, width); }
static void clear_right() { memset(right, 0, width); }
static void write_descriptor() { (void)!write(descriptor, "x", 1); }
static void close_descriptor() { close(descriptor); }
static void change_object() { __tsan_external_write(left, __builtin_return_address(0), tag); }

namespace shop {
template <typename T> struct Till {
    T sum;
    void add(const T &amount, unsigned long times) { sum += amount * times; }
};
}
static shop::Till<long> till;
static void add_to_till() { till.add(2, 3); }

struct Shape {
    virtual void draw() {}
    virtual ~Shape() { draw(); }
};
struct Circle : Shape {
    void draw() override {}
};
static Shape *shape;
static void draw_shape() { shape->draw(); }
static void destroy_shape() { shape->~Shape(); }
static void free_shape() { free((void *)shape); }
static void destroy_base() { shape->Shape::~Shape(); }

static pthread_mutex_t lock_a = PTHREAD_MUTEX_INITIALIZER, lock_b = PTHREAD_MUTEX_INITIALIZER;

static void lock_pair(pthread_mutex_t *outer, pthread_mutex_t *inner) {
    pthread_mutex_lock(outer);
    pthread_mutex_lock(inner);
    pthread_mutex_unlock(inner);
    pthread_mutex_unlock(outer);
}

static void annotate_lock(unsigned flags) {
    __tsan_mutex_pre_lock(left, flags);
    __tsan_mutex_post_lock(left, flags, 0);
}
static void take_lock() { annotate_lock(0); }
static void take_read_lock() { annotate_lock(1 << 3); }
extern "C" int __tsan_mutex_pre_unlock(void *address, unsigned flags);
extern "C" void __tsan_mutex_post_unlock(void *address, unsigned flags);
static void release_read_lock() {
    __tsan_mutex_pre_unlock(left, 1 << 3);
    __tsan_mutex_post_unlock(left, 1 << 3);
}

// From blind.c, which is not instrumented.
extern "C" void blind_fill(char *buffer), blind_free_in_thread(void *block);
static void fill_blindly() { blind_fill(left); }
static void free_blindly() { blind_free_in_thread((void *)block); }

static volatile sig_atomic_t handled;
static void allocate_in_handler(int) { block = (long *)malloc(8), handled = 1; }
static void spoil_errno(int) { errno = 7, handled = 1; }
static void *signal_main(void *thread) {
    pthread_kill(*(pthread_t *)thread, SIGUSR1);
    return nullptr;
}

static void signalled(void (*handler)(int)) {
    pthread_t self = pthread_self(), sender;
    signal(SIGUSR1, handler);
    // gcc 12's runtime sets up a thread's signal queue in its first blocking call,
    // and loses a signal that arrives meanwhile.
    usleep(1);
    pthread_create(&sender, nullptr, signal_main, &self);
    pthread_join(sender, nullptr);
    while (!handled) usleep(1000);
}

static std::atomic<long> leaked_id;
static void *give_id(void *) {
    leaked_id = syscall(SYS_gettid);
    return nullptr;
}

// Only a thread that has ended counts as leaked, so wait until the kernel has forgotten it.
static void leak_thread() {
    pthread_t thread;
    pthread_create(&thread, nullptr, give_id, nullptr);
    while (!leaked_id || syscall(SYS_tgkill, getpid(), leaked_id.load(), 0) == 0) usleep(1000);
}

static void destroy_locked() { pthread_mutex_lock(&lock_a); pthread_mutex_destroy(&lock_a); }
static void unlock_unlocked() { pthread_mutex_unlock(&lock_a); }
static void lock_destroyed() { pthread_mutex_destroy(&lock_a); pthread_mutex_lock(&lock_a); }
static void hold_lock() { pthread_mutex_lock(&lock_a); __tsan_check_no_mutexes_held(); }
static void write_to_null() { *block = 1; }
static void allocate_too_much() { block = (long *)malloc(width << 55); }

int main(int, char **argv) {
    auto chosen = [&](const char *name) { return strcmp(argv[1], name) == 0; };
    if (chosen("race")) in_turns(store_total, load_total);
    if (chosen("race-swapped")) in_turns(load_total, store_total);
    if (chosen("race-heap")) make_block(), in_turns(store_block, store_block);
    if (chosen("race-left")) in_turns(clear_left, clear_left);
    if (chosen("race-right")) in_turns(clear_right, clear_right);
    if (chosen("race-template")) in_turns(add_to_till, add_to_till);
    if (chosen("race-descriptor"))
        descriptor = open("/dev/null", O_WRONLY), in_turns(write_descriptor, close_descriptor);
    if (chosen("vptr-race")) shape = new Circle, in_turns(draw_shape, destroy_shape);
    if (chosen("use-after-free")) make_block(), in_turns(free_block, store_block);
    if (chosen("vptr-use-after-free")) shape = new Circle, in_turns(free_shape, destroy_base);
    if (chosen("external-race"))
        tag = __tsan_external_register_tag("Basket"), in_turns(change_object, change_object);
    if (chosen("thread-leak")) leak_thread();
    if (chosen("destroy-locked")) destroy_locked();
    if (chosen("double-lock")) in_turns(take_lock, take_lock);
    if (chosen("invalid-mutex")) lock_destroyed();
    if (chosen("bad-unlock")) unlock_unlocked();
    if (chosen("bad-read-lock")) in_turns(take_lock, take_read_lock);
    if (chosen("bad-read-unlock")) in_turns(take_lock, release_read_lock);
    if (chosen("signal-unsafe")) signalled(allocate_in_handler);
    if (chosen("errno")) signalled(spoil_errno);
    if (chosen("deadlock")) lock_pair(&lock_a, &lock_b), lock_pair(&lock_b, &lock_a);
    if (chosen("wrong-context") && __tsan_check_no_mutexes_held) hold_lock();
    if (chosen("blind")) in_turns(fill_blindly, clear_left);
    if (chosen("blind-thread")) make_block(), in_turns(store_block, free_blindly);
    if (chosen("segv")) write_to_null();
    if (chosen("fatal")) allocate_too_much();
}
