/* Writes each Python stack once into a file, and names it by a token. It takes no lock and counts
 * no reference. run/python_stacks.py reads the file.
 *
 * The file is a hash table of records. A stack's record holds three offsets, each of which may be
 * 0: the native operation that was called, the innermost frame, and the list of its callers, which
 * the stacks of one function share. A frame's holds its line, and then its function and file as
 * code points. An operation is a frame with its name and its type. */
#include "unseen.h"

#include <fcntl.h>
#include <pthread.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#else
#include <internal/pycore_frame.h>
#endif

#define OFFSET_BITS 28
#define PID_BITS 16
#define FILE_BYTES (1L << OFFSET_BITS)
#define BUCKETS (1 << 18)
#define MOST_CHARACTERS 1024

struct record {
    uint64_t key;
    uint32_t next, length, words[];
};

static struct table {
    _Atomic uint32_t used, buckets[BUCKETS];
    _Alignas(16) char records[];
} *_Atomic table;
#define NO_TABLE ((struct table *)MAP_FAILED)

/* From the cpython recipe. Without it, each token in a report has the runtime list its modules. */
extern const unsigned long ci_toolkit_foreign_bit __attribute__((weak));

static char path[PATH_MAX + 16];
static size_t prefix_length;
static atomic_flag is_opening;
static uintptr_t first_token;

static struct table *open_table(void) {
    if (atomic_flag_test_and_set(&is_opening)) {
        while (!table) syscall(SYS_sched_yield);
        return table;
    }
    int error = errno;
    long pid = syscall(SYS_getpid);
    for (long digit = 7, rest = pid; digit >= 0; digit--, rest /= 10)
        path[prefix_length + digit] = '0' + rest % 10;
    first_token = 1UL << 44 | (pid & ((1 << PID_BITS) - 1)) << OFFSET_BITS;
    if (&ci_toolkit_foreign_bit) first_token |= ci_toolkit_foreign_bit;
    struct table *mapped = NO_TABLE;
    long file = syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (file >= 0 && !syscall(SYS_ftruncate, file, FILE_BYTES))
        mapped =
            (void *)syscall(SYS_mmap, 0L, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0L);
    if (file >= 0) syscall(SYS_close, file);
    if (mapped != NO_TABLE) mapped->used = offsetof(struct table, records);
    errno = error;
    return table = mapped;
}

void ci_toolkit_leave_parents_stacks(void) {
    if (table && table != NO_TABLE) syscall(SYS_munmap, table, FILE_BYTES);
    table = NULL;
    atomic_flag_clear(&is_opening);
}

void store_stacks_at(const char *prefix) {
    if (!prefix_length) pthread_atfork(NULL, NULL, ci_toolkit_leave_parents_stacks);
    prefix_length = Py_MIN(strlen(prefix), PATH_MAX);
    strncpy(path, prefix, sizeof path);
}

static struct record *record_at(uint32_t offset) { return (void *)((char *)table + offset); }

static uint32_t find(uint64_t key) {
    uint32_t offset = table->buckets[key % BUCKETS];
    while (offset && record_at(offset)->key != key) offset = record_at(offset)->next;
    return offset;
}

/* Zero when the file is full. Two threads may add the same key, which does no harm. */
static uint32_t reserve(uint64_t key, uint32_t length) {
    uint32_t size = _Py_SIZE_ROUND_UP(sizeof(struct record) + 4 * length, 16);
    uint32_t offset = table->used < FILE_BYTES ? atomic_fetch_add(&table->used, size) : FILE_BYTES;
    if (offset + size > FILE_BYTES) return 0;
    record_at(offset)->key = key;
    record_at(offset)->length = length;
    return offset;
}

static uint32_t publish(uint32_t offset) {
    struct record *record = record_at(offset);
    _Atomic uint32_t *bucket = &table->buckets[record->key % BUCKETS];
    record->next = *bucket;
    while (!atomic_compare_exchange_weak(bucket, &record->next, offset)) {
    }
    return offset;
}

static uint64_t mix(uint64_t key, uint64_t value) {
    key = (key ^ value) * 0x9E3779B97F4A7C15;
    return key ^ key >> 32;
}

/* The version tells a function from one that was freed at the same address. */
static uint64_t key_of(_PyInterpreterFrame *frame) {
    return (uintptr_t)frame->instr_ptr ^ (uint64_t)_PyFrame_GetCode(frame)->co_version << 47;
}

static uint32_t length_of(PyObject *text) {
    return Py_MIN(PyUnicode_GET_LENGTH(text), MOST_CHARACTERS);
}

static uint32_t *append(uint32_t *words, PyObject *text) {
    for (uint32_t at = 0; at < length_of(text); at++) *words++ = PyUnicode_READ_CHAR(text, at);
    return words + 1;
}

static uint32_t store_place(uint64_t key, int line, PyObject *function, PyObject *file) {
    uint32_t offset = reserve(key, 2 + length_of(function) + length_of(file));
    if (!offset) return 0;
    uint32_t *words = record_at(offset)->words;
    *words++ = Py_MAX(line, 0);
    append(append(words, function), file);
    return publish(offset);
}

static uint32_t store_call(const struct operation *called) {
    uint64_t key = mix(2, (uintptr_t)called);
    return called ? find(key) ?: store_place(key, 0, called->name, called->type) : 0;
}

static uint32_t store_frame(_PyInterpreterFrame *frame) {
    uint64_t key = mix(0, key_of(frame));
    uint32_t offset = find(key);
    if (offset) return offset;
    PyCodeObject *code = _PyFrame_GetCode(frame);
    /* PyCode_Addr2Line would take the code's lock. */
    int line, unused, position = _PyInterpreterFrame_LASTI(frame) * sizeof(_Py_CODEUNIT);
    PyCode_Addr2Location(code, position, &line, &unused, &unused, &unused);
    return store_place(key, line, code->co_name, code->co_filename);
}

static uint32_t store_callers(uint64_t key, _PyInterpreterFrame **frames, int count) {
    uint32_t offset = find(key);
    if (offset || !(offset = reserve(key, count))) return offset;
    for (int at = 0; at < count; at++) record_at(offset)->words[at] = store_frame(frames[at]);
    return publish(offset);
}

/* Zero in a thread that runs no Python code. */
uintptr_t token_of_python_stack(const struct operation *called, int most_frames) {
    PyThreadState *thread = PyThreadState_GetUnchecked();
    /* Without a call to tell of it, native code may have detached its thread by now. */
    if (!thread && !__tsan_func_entry) thread = PyGILState_GetThisThreadState();
    if (!thread || (table ?: open_table()) == NO_TABLE) return 0;
    /* Recursion can make stacks without end. The last quarter is kept for single frames. */
    int most = table->used < FILE_BYTES / 4 * 3 ? most_frames : 1, count = 0;
    _PyInterpreterFrame *frames[MOST_FRAMES], *frame = thread->current_frame;
    uint64_t callers = mix(3, 0);
    for (; frame && count < most; frame = frame->previous) {
        if (_PyFrame_IsIncomplete(frame)) continue;
        if (count) callers = mix(callers, key_of(frame));
        frames[count++] = frame;
    }
    uint64_t key = mix(mix(callers, count ? key_of(frames[0]) : 0), (uintptr_t)called);
    uint32_t offset = find(key);
    if (!offset && (count || called) && (offset = reserve(key, 3))) {
        uint32_t *words = record_at(offset)->words;
        words[0] = store_call(called);
        words[1] = count ? store_frame(frames[0]) : 0;
        words[2] = count > 1 ? store_callers(callers, frames + 1, count - 1) : 0;
        publish(offset);
    }
    /* The runtime may print an address a little before the one that it was given. */
    return offset ? first_token + offset + 8 : 0;
}

/* For a process that will soon be unable to make the file. */
static PyObject *open_stacks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    if (prefix_length && !table) open_table();
    return Py_None;
}

/* The agent replaces a worker before its file is full. */
static PyObject *has_room_for_stacks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return !table || table == NO_TABLE || table->used < FILE_BYTES / 2 ? Py_True : Py_False;
}

END_UNSEEN

PyMethodDef ci_toolkit_python_stacks[] = {
    {"open_stacks", open_stacks, METH_NOARGS, NULL},
    {"has_room_for_stacks", has_room_for_stacks, METH_NOARGS, NULL},
    {0},
};
