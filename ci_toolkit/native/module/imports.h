/* Looks into loaded libraries, and changes which functions they call. */
#include "unseen.h"

#include <link.h>

struct range {
    uintptr_t start, size;
};
#define HOLDS(range, address) ((uintptr_t)(address) - (range).start < (range).size)

/* The functions that are stood in for take at most six words, and return what they like. */
typedef intptr_t word;
typedef word code(word, word, word, word, word, word);
#define SIX_WORDS word a, word b, word c, word d, word e, word f

#pragma GCC visibility push(hidden)

/* imports.c */
struct range segment(const struct dl_phdr_info *library, unsigned type, unsigned flags);
bool redirect(const struct dl_phdr_info *library, const char *name, void *ours);

/* Each has a library call the functions of its own file. */
void follow_calls_of(const struct dl_phdr_info *library);      /* call_hooks.c */
void show_hidden_state_to(const struct dl_phdr_info *library); /* hidden_state.c */
void put_stop_points_into(const struct dl_phdr_info *library); /* stop_points.c */

/* lines.c */
void count_lines_at(const char *prefix);
void for_each_own_library(void (*apply)(const struct dl_phdr_info *library));
void note_company(bool is_alone);
extern unsigned long native_entries;

#pragma GCC visibility pop
