/* Takes Python's memory from malloc, where AddressSanitizer guards each block and its release.
 *
 * A free-threaded CPython finds the objects of its garbage collector by walking mimalloc's heaps.
 * So each of those leaves a stand-in there, and the cpython recipe has the collector look through
 * it. */
#define Py_BUILD_CORE
#include <Python.h>
#include <internal/pycore_interp.h>
#include <stdatomic.h>
#include <stdbool.h>

#define BUCKETS (1 << 20)
#define PREHEADER (2 * sizeof(PyObject *))

void *_PyObject_MiMalloc(void *context, size_t size);
void _PyObject_MiFree(void *context, void *block);

struct stand_in {
    void *block;
    struct stand_in *next;
};
/* By their block's address. A thread is never stopped while it holds one of these locks. */
static struct bucket {
    atomic_flag is_locked;
    struct stand_in *first;
} buckets[BUCKETS];
static bool is_on;

static struct bucket *locked(void *block) {
    uintptr_t address = (uintptr_t)block;
    struct bucket *bucket = &buckets[(address / 64 + (address >> 32) * 4099) % BUCKETS];
    while (atomic_flag_test_and_set_explicit(&bucket->is_locked, memory_order_acquire)) {
    }
    return bucket;
}

static void unlock(struct bucket *bucket) {
    atomic_flag_clear_explicit(&bucket->is_locked, memory_order_release);
}

static struct stand_in *find(void *block, bool removes) {
    struct bucket *bucket = locked(block);
    struct stand_in **link = &bucket->first;
    while (*link && (*link)->block != block) link = &(*link)->next;
    struct stand_in *found = *link;
    if (found && removes) *link = found->next;
    unlock(bucket);
    return found;
}

static void enter(struct stand_in *stand_in, void *block) {
    struct bucket *bucket = locked(block);
    *stand_in = (struct stand_in){block, bucket->first};
    bucket->first = stand_in;
    unlock(bucket);
}

static void *with_stand_in(void *is_object, void *block) {
    if (!is_object || !block) return block;
    struct _mimalloc_thread_state *heaps = &((_PyThreadStateImpl *)PyThreadState_Get())->mimalloc;
    if (heaps->current_object_heap == &heaps->heaps[_Py_MIMALLOC_HEAP_OBJECT]) return block;
    struct stand_in *stand_in = _PyObject_MiMalloc(NULL, sizeof *stand_in);
    if (!stand_in) return free(block), NULL;
    enter(stand_in, block);
    return block;
}

static void *checked_malloc(void *is_object, size_t size) {
    return with_stand_in(is_object, malloc(size ?: 1));
}

static void *checked_calloc(void *is_object, size_t count, size_t size) {
    return with_stand_in(is_object, calloc(count ?: 1, size ?: 1));
}

static void *checked_realloc(void *is_object, void *block, size_t size) {
    if (!block) return checked_malloc(is_object, size);
    struct stand_in *stand_in = is_object ? find(block, true) : NULL;
    void *moved = realloc(block, size ?: 1);
    if (stand_in) enter(stand_in, moved ?: block);
    return moved;
}

static void checked_free(void *is_object, void *block) {
    if (is_object) _PyObject_MiFree(NULL, find(block, true));
    free(block);
}

void *ci_toolkit_block_behind(void *stand_in) {
    return is_on ? ((struct stand_in *)stand_in)->block : stand_in;
}

void *ci_toolkit_stand_in_of(void *object) {
    return is_on ? find(object, false) ?: find((char *)object - PREHEADER, false) : object;
}

void ci_toolkit_check_objects(void) {
    PyMemAllocatorEx checked = {NULL, checked_malloc, checked_calloc, checked_realloc,
                                checked_free};
    PyMem_SetAllocator(PYMEM_DOMAIN_MEM, &checked);
    checked.ctx = &is_on; /* any pointer, for `is_object` */
    PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &checked);
    is_on = true;
}
