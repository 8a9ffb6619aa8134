/* Faults for AddressSanitizer, LeakSanitizer and UBSan. The first argument chooses one. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static char *volatile block;
static volatile int eight = 8, largest = INT_MAX;
char table[8];

static void make_block(void) { block = malloc(8); }
static void free_block(void) { free(block); }
static void free_again(void) { free(block); }
static void write_past_block(void) { block[eight] = 1; }
static void write_block(void) { block[0] = 1; }
static void write_past_table(void) { block = table; block[eight] = 1; }
static void write_past_local(void) { char local[8]; block = local; block[eight] = 1; }
static void lose_small(void) { block = malloc(24); block = NULL; }
static void lose_large(void) { block = malloc(4000); block = NULL; }
static void wipe_stack(void) { volatile char scratch[4096]; memset((char *)scratch, 0, 4096); }
static void add_too_much(void) { largest += eight; }
static void shift_too_far(void) { eight <<= eight * 8; }

int main(int count, char **words) {
#define CHOSEN(name) (strcmp(words[1], name) == 0)
    if (CHOSEN("heap-overflow")) make_block(), write_past_block();
    if (CHOSEN("use-after-free")) make_block(), free_block(), write_block();
    if (CHOSEN("double-free")) make_block(), free_block(), free_again();
    if (CHOSEN("global-overflow")) write_past_table();
    if (CHOSEN("stack-overflow")) write_past_local();
    if (CHOSEN("segv")) write_block();
    if (CHOSEN("leaks")) lose_small(), lose_large(), wipe_stack();
    if (CHOSEN("undefined")) add_too_much(), shift_too_far();
    return 0;
}
