/* Built without the sanitizer, which sees only its calls into the C library. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static volatile size_t width = 64;

void blind_fill(char *buffer) { memset(buffer, 1, width); }

/* The thread's whole stack is the runtime's `free`. */
void blind_free_in_thread(void *block) {
    pthread_t thread;
    pthread_create(&thread, NULL, (void *(*)(void *))free, block);
    pthread_join(thread, NULL);
}
