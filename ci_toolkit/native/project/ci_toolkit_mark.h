/* Included in every object that only UBSan checks, since that leaves no sign of itself. With this,
 * the linker's map and the symbols show which objects it has checked. */
#if !defined(__ASSEMBLER__) && !defined(CI_TOOLKIT_MARK)
#define CI_TOOLKIT_MARK
#if __INCLUDE_LEVEL__
#pragma clang system_header
#endif
extern const char *ci_toolkit_runtime(void) __asm__("__ubsan_default_options");
static const char *(*ci_toolkit_mark)(void)__asm__("ci_toolkit_mark")
    __attribute__((used, section(".init_array.0"))) = ci_toolkit_runtime;
#endif
