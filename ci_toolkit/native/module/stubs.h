/* The stubs that learning.c and native_calls.c put in front of a project's code. */
#include "unseen.h"

/* Every slot and method takes at most five words and returns one, all in registers. */
typedef intptr_t word;
typedef word code(word, word, word, word, word, word);

enum layout {
    OBJECTS_1,
    OBJECTS_2,
    OBJECTS_3, /* the last may be NULL, for a deletion */
    INDEX,
    INDEX_AND_OBJECT,
    COMPARISON,
    TUPLE,
    TUPLE_AND_DICT,
    ARRAY,
    ARRAY_AND_NAMES,
    CLASS_AND_ARRAY,
    BUFFER,
};

struct hook {
    code *original;
    enum layout layout;
    int slot; /* its offset in a type, or 0 */
    bool gives_status, is_setter;
    /* With an operation, this is told of each call. */
    struct operation *operation;
    void (*announce)(struct operation *operation, void *code);
    /* With a token, this may make the call itself, and says whether it did. */
    PyObject *token;
    bool (*take_call)(struct hook *hook, word *arguments, word *result);
    bool makes_objects;
    int told;
};

#pragma GCC visibility push(hidden)

extern struct hook hooks[];
extern int hook_count;
void *code_of(PyObject *member, bool is_setter);
int hook_member(PyObject *member, struct hook hook);

#pragma GCC visibility pop
