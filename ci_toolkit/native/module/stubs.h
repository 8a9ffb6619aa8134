/* What stubs.c, learning.c and native_calls.c share. */
#include "unseen.h"

/* Every slot and method takes at most five words and returns one, all in registers. */
typedef intptr_t word;
typedef word code(word, word, word, word, word, word);

enum layout {
    OBJECTS_1, OBJECTS_2, OBJECTS_3, /* the last may be NULL, for a deletion */
    INDEX, INDEX_AND_OBJECT, COMPARISON, TUPLE, TUPLE_AND_DICT, ARRAY, ARRAY_AND_NAMES,
    CLASS_AND_ARRAY, BUFFER,
};

struct hook {
    code *original;
    enum layout layout;
    int slot; /* its offset in a type, or 0 */
    bool gives_status, is_setter;
    struct operation *operation; /* for native_calls.c */
    PyObject *token;             /* for learning.c, with the next two */
    bool makes_objects;
    int told;
};

#pragma GCC visibility push(hidden)

/* stubs.c */
extern struct hook hooks[];
extern int hook_count;
void *code_of(PyObject *member, bool is_setter);
int hook_member(PyObject *member, struct hook hook);

/* learning.c */
bool is_listening(void);
word call_and_tell(struct hook *hook, word *arguments);

/* native_calls.c */
void announce_call(struct operation *operation, void *code);

#pragma GCC visibility pop
