/* Added by ci-toolkit: marks code that takes one of the interpreter's locks only to read. The marks
 * do nothing in a program that is linked without its readers.c. */
void ci_toolkit_begin_reading(void) __attribute__((weak));
void ci_toolkit_end_reading(void) __attribute__((weak));

#define CI_TOOLKIT_READ(edge) \
    (ci_toolkit_##edge##_reading ? ci_toolkit_##edge##_reading() : (void)0)
