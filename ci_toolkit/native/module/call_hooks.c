/* Puts Python's frames into the sanitizer's stacks.
 *
 * Each instrumented function tells the runtime who called it, and the runtime can restore that list
 * for an earlier access. Where the caller is the interpreter, a token for the Python stack goes
 * beneath it. A report then shows the token as a frame in no module. */
#include "unseen.h"

#include <dlfcn.h>
#include <link.h>

/* From interpreter/accesses.c: the interpreter's own functions report through these. */
extern void (*ci_toolkit_on_entry)(void *caller) __attribute__((weak));
extern void (*ci_toolkit_on_exit)(void) __attribute__((weak));
/* From interpreter/alone.c. */
void ci_toolkit_tell_of_being_alone(void (*listener)(bool is_alone)) __attribute__((weak));

struct range {
    uintptr_t start, size;
};
#define HOLDS(range, address) ((uintptr_t)(address) - (range).start < (range).size)

static struct range interpreter, evaluator, own_code;
static uintptr_t page;
static PER_THREAD long tokens_listed;

static void list_token(const struct operation *called) {
    uintptr_t token = token_of_python_stack(called);
    if (token) __tsan_func_entry((void *)token), tokens_listed++;
}

/* Our own code is the caller where a stub has a call to tell of. */
static void enter_library(void *caller) {
    if (HOLDS(interpreter, caller) || HOLDS(own_code, caller))
        list_token(operation_entered((uintptr_t)__builtin_return_address(0)));
    __tsan_func_entry(caller);
}

static void enter_interpreter(void *caller) {
    if (HOLDS(evaluator, caller)) list_token(NULL);
    __tsan_func_entry(caller);
}

/* It goes by the list itself, which stays right through longjmp and a hook that came late. */
static void leave(void) {
    __tsan_func_exit();
    if (!tokens_listed) return;
    uintptr_t *end = end_of_calls();
    bool is_empty = !((uintptr_t)end % page) && !__tsan_testonly_shadow_stack_current_size();
    if (!is_empty && IS_TOKEN(end[-1])) __tsan_func_exit(), tokens_listed--;
}

static void leave_until_no_token_is_left(void) {
    leave();
    if (!tokens_listed) ci_toolkit_on_exit = __tsan_func_exit;
}

/* The interpreter's own calls are many, and none of them can race while it has one thread. A
 * library's call can, with a thread that it has yet to start. */
static void follow_interpreter(bool is_alone) {
    ci_toolkit_on_entry = is_alone ? __tsan_func_entry : enter_interpreter;
    ci_toolkit_on_exit = is_alone ? leave_until_no_token_is_left : leave;
}

static struct range segment(const struct dl_phdr_info *library, unsigned type, unsigned flags) {
    for (const ElfW(Phdr) *one = library->dlpi_phdr; one < library->dlpi_phdr + library->dlpi_phnum;
         one++)
        if (one->p_type == type && (one->p_flags & flags) == flags)
            return (struct range){library->dlpi_addr + one->p_vaddr, one->p_memsz};
    return (struct range){0};
}

static uintptr_t dynamic_entry(const struct dl_phdr_info *library, long tag) {
    const ElfW(Dyn) *entry = (void *)segment(library, PT_DYNAMIC, 0).start;
    for (; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

static void *dynamic_table(const struct dl_phdr_info *library, long tag) {
    uintptr_t address = dynamic_entry(library, tag);
    /* Not every loader has added the library's own address. */
    return (void *)(address < library->dlpi_addr ? address + library->dlpi_addr : address);
}

/* Has a library call `ours` where it imports `name`. */
static bool redirect(const struct dl_phdr_info *library, const char *name, void *ours) {
    const ElfW(Sym) *symbols = dynamic_table(library, DT_SYMTAB);
    const char *names = dynamic_table(library, DT_STRTAB);
    struct range frozen = segment(library, PT_GNU_RELRO, 0);
    frozen.size -= Py_MIN((frozen.start + frozen.size) % page, frozen.size);
    static const long tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    for (int table = 0; table < 2; table++) {
        const ElfW(Rela) *entry = dynamic_table(library, tables[table][0]);
        for (size_t left = dynamic_entry(library, tables[table][1]) / sizeof *entry; left--;
             entry++) {
            size_t symbol = ELF64_R_SYM(entry->r_info);
            const char *its = names + symbols[symbol].st_name;
            if (!symbol || *its != *name || strcmp(its, name)) continue;
            void **slot = (void **)(library->dlpi_addr + entry->r_offset);
            if (*slot == ours) return true;
            uintptr_t start = (uintptr_t)slot - (uintptr_t)slot % page;
            if (syscall(SYS_mprotect, start, page, PROT_READ | PROT_WRITE)) return false;
            *slot = ours;
            if (HOLDS(frozen, slot)) syscall(SYS_mprotect, start, page, PROT_READ);
            return true;
        }
    }
    return false;
}

static int hook_library(struct dl_phdr_info *library, size_t Py_UNUSED(size), void *path) {
    if (path && strcmp(path, library->dlpi_name)) return 0;
    struct range code = segment(library, PT_LOAD, PF_X);
    if (HOLDS(code, evaluator.start)) {
        interpreter = code;
        redirect(library, "isatty", name_holder_in_reports);
    } else if (HOLDS(code, hook_library))
        own_code = code;
    else if (redirect(library, "__tsan_func_exit", leave))
        redirect(library, "__tsan_func_entry", enter_library);
    return 0;
}

/* hook_library(path): that one alone, since another thread may be halfway through loading another.
 */
static PyObject *hook_one_library(PyObject *Py_UNUSED(module), PyObject *path) {
    char *name = PyBytes_AsString(path);
    if (name && evaluator.size) dl_iterate_phdr(hook_library, name);
    return name ? Py_None : NULL;
}

/* follow_python(prefix): the stacks go into a file of that name, with the process's number. */
static PyObject *follow_python(PyObject *Py_UNUSED(module), PyObject *prefix) {
    const ElfW(Sym) * symbol;
    Dl_info found;
    if (evaluator.size || !find_list_of_calls()) return Py_None;
    if (!dladdr1(_PyEval_EvalFrameDefault, &found, (void **)&symbol, RTLD_DL_SYMENT) || !symbol)
        return Py_None;
    const char *path = PyBytes_AsString(prefix);
    if (!path) return NULL;
    store_stacks_at(path);
    page = sysconf(_SC_PAGESIZE);
    evaluator = (struct range){(uintptr_t)found.dli_saddr, symbol->st_size};
    if (ci_toolkit_tell_of_being_alone) ci_toolkit_tell_of_being_alone(follow_interpreter);
    dl_iterate_phdr(hook_library, NULL);
    return Py_None;
}

END_UNSEEN

PyMethodDef ci_toolkit_call_hooks[] = {
    {"hook_library", hook_one_library, METH_O, NULL},
    {"follow_python", follow_python, METH_O, NULL},
    {0},
};
