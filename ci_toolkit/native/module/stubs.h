/* The stubs that native_calls.c puts in front of a project's code. */
#include "imports.h"

struct hook {
    code *original;
    int slot; /* its offset in a type, or 0 */
    bool is_setter;
    /* With an operation, this is told of each call. */
    struct operation *operation;
    void (*announce)(struct operation *operation, void *code);
};

#pragma GCC visibility push(hidden)

void *code_of(PyObject *member, bool is_setter);
int hook_member(PyObject *member, struct hook hook);

#pragma GCC visibility pop
