#include <stdlib.h>

/* The caller must keep a second thread away from a handle. */
long *pen_new(void) { return calloc(1, sizeof(long)); }

long pen_stroke(long *strokes) {
    *strokes += 1;
    return *strokes;
}

/* This one is the library's own fault. */
long pen_serial(void) {
    static long serial;
    return ++serial;
}
