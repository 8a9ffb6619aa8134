/* Every race of this project is an increment, which the corrected twin makes atomic. */
#ifdef CORRECTED
#define COUNT(counter) __atomic_add_fetch(&(counter), 1, __ATOMIC_RELAXED)
#else
#define COUNT(counter) (++(counter))
#endif
