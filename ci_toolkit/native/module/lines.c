/* Notes which basic blocks of the project's libraries run, in which test, and whether two unordered
 * threads ran them. All processes of a run write into one file for each library, which
 * run/lines/tables.py reads. */
#include "imports.h"

#include <dlfcn.h>
#include <fcntl.h>

#include "../project/counters.h"

enum flag { REACHED = 1, RACED = 2, IN_THREADS = 4, SEEN_AGAIN = 8, TRIED = 16 };
enum mode { IDLE, TESTING, EXPLORING };

#define MOST_LIBRARIES 1024
#define RANK_BITS 56

struct notes {
    /* In the file. A block belongs to the test with the highest rank: by two rankings, of which
     * the first prefers a test that gets there early. */
    _Atomic uint64_t *owners[2];
    _Atomic uint8_t *flags;
    struct visit {
        uint64_t moment;
        uint32_t era;
    } *visits;
};

static struct counted *libraries[MOST_LIBRARIES];
static struct notes all_notes[MOST_LIBRARIES];
static int library_count;
static char folder[PATH_MAX];
/* A process that a test has started counts from its start. */
static enum mode mode = TESTING;
static uint64_t ranks[2];
static volatile uint32_t era = 1, first_era;
static bool is_alone;
static atomic_int imports, news;
unsigned long native_entries;

static void set_flag(_Atomic uint8_t *flags, enum flag flag) {
    if (!(*flags & flag)) *flags |= flag;
}

static void raise_to(_Atomic uint64_t *owner, uint64_t rank) {
    for (uint64_t seen = *owner;
         seen < rank && !atomic_compare_exchange_weak(owner, &seen, rank);) {
    }
}

static void note_first_visit(struct notes *notes, uint32_t block) {
    if (mode == TESTING) {
        if (Py_IsFinalizing()) return; /* a module's end is no test's doing either */
        set_flag(&notes->flags[block], REACHED);
        if (!ranks[0]) return;
        uint64_t haste =
            (native_entries < 256) + (native_entries < 4096) + (native_entries < 65536);
        raise_to(&notes->owners[0][block], haste << RANK_BITS | ranks[0]);
        raise_to(&notes->owners[1][block], ranks[1]);
    } else if (!ranks[0]) {
        news += !(notes->flags[block] & REACHED);
    } else if (notes->owners[0][block] == ranks[0]) {
        set_flag(&notes->flags[block], SEEN_AGAIN);
        news++;
    }
}

static void visit(struct counted *library, uint32_t *guard) {
    struct notes *notes = library->notes;
    uint32_t block = guard - library->guards, now = era;
    struct visit *last = &notes->visits[block];
    _Atomic uint8_t *flags = &notes->flags[block];
    if (mode != IDLE && !imports && last->era <= first_era) {
        last->era = first_era + 1;
        note_first_visit(notes, block);
    }
    if (is_alone || *flags & RACED) {
        *guard = now;
        return;
    }
    if (mode == EXPLORING) set_flag(flags, TRIED);
    uint64_t earlier = last->moment, moment = moment_of_visit();
    if (earlier == moment) return;
    last->moment = moment;
    if (visit_is_unordered(earlier))
        set_flag(flags, RACED);
    else if (earlier && (uint8_t)(earlier >> 16) != (uint8_t)(moment >> 16))
        set_flag(flags, IN_THREADS);
}

static void *map(size_t size, int flags, long file) {
    long address = syscall(SYS_mmap, 0L, size, PROT_READ | PROT_WRITE, flags, file, 0L);
    return address == -1 ? NULL : (void *)address;
}

/* The host has made an empty file of the name of each of the project's libraries. */
static bool open_table(const char *name, struct counted *library) {
    char path[2 * PATH_MAX];
    const char *slash = strrchr(name, '/');
    size_t count = library->count;
    size_t length = snprintf(path, PATH_MAX, "%s/%s", folder, slash ? slash + 1 : name);
    if (length >= PATH_MAX || syscall(SYS_faccessat, AT_FDCWD, path, F_OK)) return false;
    snprintf(path + length, PATH_MAX, "-%zu.blocks", count);
    long file = syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) return false;
    size_t size = count * (2 * sizeof(uint64_t) + 1);
    _Atomic uint64_t *table =
        syscall(SYS_ftruncate, file, size) ? NULL : map(size, MAP_SHARED, file);
    syscall(SYS_close, file);
    struct visit *visits = map(count * sizeof *visits, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (!table || !visits || library_count == MOST_LIBRARIES) return false;
    all_notes[library_count] =
        (struct notes){{table, table + count}, (_Atomic uint8_t *)(table + 2 * count), visits};
    library->notes = &all_notes[library_count];
    libraries[library_count++] = library;
    return true;
}

static bool is_library(const struct dl_phdr_info *loaded, const struct counted *library) {
    for (const ElfW(Phdr) *one = loaded->dlpi_phdr; one < loaded->dlpi_phdr + loaded->dlpi_phnum;
         one++)
        if (one->p_type == PT_LOAD
            && (uintptr_t)library - loaded->dlpi_addr - one->p_vaddr < one->p_memsz)
            return true;
    return false;
}

static int take_in(struct dl_phdr_info *loaded, size_t Py_UNUSED(size), void *argument) {
    struct counted *library = argument;
    if (!is_library(loaded, library)) return 0;
    follow_calls_of(loaded);
    show_hidden_state_to(loaded);
    if (open_table(loaded->dlpi_name, library)) {
        library->visit = visit, library->era = &era;
        if (mode == EXPLORING && __tsan_func_entry) put_stop_points_into(loaded);
        /* The notes point into it for good. */
        dlopen(loaded->dlpi_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    }
    return 1;
}

/* Each library with counters calls this as it is loaded, also through ctypes or cffi. */
void ci_toolkit_count_library(struct counted *library) {
    int error = errno;
    if (is_alone) find_clock();
    dl_iterate_phdr(take_in, library);
    errno = error;
}

static int apply_if_own(struct dl_phdr_info *loaded, size_t Py_UNUSED(size), void *apply) {
    for (int number = 0; number < library_count; number++)
        if (is_library(loaded, libraries[number]))
            ((void (*)(const struct dl_phdr_info *))apply)(loaded);
    return 0;
}

void for_each_own_library(void (*apply)(const struct dl_phdr_info *library)) {
    dl_iterate_phdr(apply_if_own, apply);
}

void count_lines_at(const char *prefix) {
    snprintf(folder, sizeof folder, "%slines", prefix);
    /* So that libraries find the function above. */
    Dl_info own;
    if (dladdr(count_lines_at, &own)) dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);
}

bool is_collecting_tests(void) { return mode == IDLE; }

void note_company(bool now_alone) { is_alone = now_alone, era++; }

/* count_lines(mode, rank, second_rank): from now on each block is visited for the first time again.
 * In exploring, the blocks of the test with that rank are news. With none, all that no test ran. */
static PyObject *count_lines(PyObject *Py_UNUSED(module), PyObject *arguments) {
    if (!PyArg_ParseTuple(arguments, "iKK", &mode, &ranks[0], &ranks[1])) return NULL;
    native_entries = news = 0;
    first_era = ++era;
    Py_RETURN_NONE;
}

/* count_imports(change): what an extension runs as it is imported is no test's doing. */
static PyObject *count_imports(PyObject *Py_UNUSED(module), PyObject *change) {
    imports += PyLong_AsLong(change);
    era++;
    Py_RETURN_NONE;
}

static PyObject *take_news(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(ignored)) {
    return PyLong_FromLong(news ? atomic_exchange(&news, 0) : 0);
}

END_UNSEEN

PyMethodDef ci_toolkit_lines[] = {
    {"count_lines", count_lines, METH_VARARGS, NULL},
    {"count_imports", count_imports, METH_O, NULL},
    {"take_news", take_news, METH_NOARGS, NULL},
    {0},
};
