/* Puts Python's frames into the sanitizer's stacks.
 *
 * Each instrumented function tells the runtime who called it, and the runtime can restore that list
 * for an earlier access. Where the caller is the interpreter, a token for the Python stack goes
 * beneath it. A report then shows the token as a frame in no module. */
#include "imports.h"

#include <dlfcn.h>

/* From interpreter/accesses.c: the interpreter's own functions report through these. */
extern void (*ci_toolkit_on_entry)(void *caller) __attribute__((weak));
extern void (*ci_toolkit_on_exit)(void) __attribute__((weak));
/* From interpreter/alone.c. */
void ci_toolkit_tell_of_being_alone(void (*listener)(bool is_alone)) __attribute__((weak));

static struct range interpreter, evaluator, own_code;
static uintptr_t page;
static bool has_company = true;
static PER_THREAD long tokens_listed;

static void list_token(const struct operation *called) {
    uintptr_t token = token_of_python_stack(called, MOST_FRAMES);
    if (token) __tsan_func_entry((void *)token), tokens_listed++;
}

/* Our own code is the caller where a stub has a call to tell of. */
static void enter_library(void *caller) {
    if (HOLDS(interpreter, caller) || HOLDS(own_code, caller)) {
        list_token(operation_entered((uintptr_t)__builtin_return_address(0)));
        native_entries++;
        if (has_company) note_entry();
    }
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
    if (is_empty || !IS_TOKEN(end[-1])) return;
    note_exit(end);
    __tsan_func_exit(), tokens_listed--;
}

static void leave_until_no_token_is_left(void) {
    leave();
    if (!tokens_listed) ci_toolkit_on_exit = __tsan_func_exit;
}

/* The interpreter's own calls are many, and none of them can race while it has one thread. A
 * library's call can, with a thread that it has yet to start. */
static void follow_interpreter(bool is_alone) {
    has_company = !is_alone;
    note_company(is_alone);
    ci_toolkit_on_entry = is_alone ? __tsan_func_entry : enter_interpreter;
    ci_toolkit_on_exit = is_alone ? leave_until_no_token_is_left : leave;
}

void follow_calls_of(const struct dl_phdr_info *library) {
    if (evaluator.size && redirect(library, "__tsan_func_exit", leave))
        redirect(library, "__tsan_func_entry", enter_library);
}

static int hook_library(struct dl_phdr_info *library, size_t Py_UNUSED(size), void *path) {
    if (path && strcmp(path, library->dlpi_name)) return 0;
    struct range code = segment(library, PT_LOAD, PF_X);
    if (HOLDS(code, evaluator.start)) {
        interpreter = code;
        redirect(library, "isatty", name_holder_in_reports);
    } else if (HOLDS(code, hook_library))
        own_code = code;
    else
        follow_calls_of(library);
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
    const char *path = PyBytes_AsString(prefix);
    if (!path) return NULL;
    if (add_python_to_reports()) {
        store_stacks_at(path);
        count_lines_at(path);
        note_company(true); /* so each block is visited once, as no order is to be judged */
    }
    if (evaluator.size || !find_list_of_calls()) return Py_None;
    if (!dladdr1(_PyEval_EvalFrameDefault, &found, (void **)&symbol, RTLD_DL_SYMENT) || !symbol)
        return Py_None;
    store_stacks_at(path);
    count_lines_at(path);
    page = sysconf(_SC_PAGESIZE);
    evaluator = (struct range){(uintptr_t)found.dli_saddr, symbol->st_size};
    if (ci_toolkit_tell_of_being_alone) ci_toolkit_tell_of_being_alone(follow_interpreter);
    dl_iterate_phdr(hook_library, NULL);
    return Py_None;
}

/* call_afresh(function): in a fork that it ends. Reports name each frame of every stack, which is
 * slow, and those that led to the fork say nothing. */
static PyObject *ci_toolkit_call_afresh(PyObject *Py_UNUSED(module), PyObject *function) {
    while (evaluator.size && __tsan_testonly_shadow_stack_current_size()) __tsan_func_exit();
    tokens_listed = 0;
    PyObject_CallNoArgs(function);
    _exit(1);
}

END_UNSEEN

PyMethodDef ci_toolkit_call_hooks[] = {
    {"hook_library", hook_one_library, METH_O, NULL},
    {"call_afresh", ci_toolkit_call_afresh, METH_O, NULL},
    {"follow_python", follow_python, METH_O, NULL},
    {0},
};
