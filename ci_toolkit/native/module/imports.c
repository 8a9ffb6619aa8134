/* Redirects the functions that a loaded library imports. */
#include "imports.h"

#include <sys/auxv.h>

struct range segment(const struct dl_phdr_info *library, unsigned type, unsigned flags) {
    for (const ElfW(Phdr) *one = library->dlpi_phdr; one < library->dlpi_phdr + library->dlpi_phnum;
         one++)
        if (one->p_type == type && (one->p_flags & flags) == flags)
            return (struct range){library->dlpi_addr + one->p_vaddr, one->p_memsz};
    return (struct range){0};
}

static uintptr_t dynamic_entry(const struct dl_phdr_info *library, long tag) {
    const ElfW(Dyn) *entry = (void *)segment(library, PT_DYNAMIC, 0).start;
    for (; entry && entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) return entry->d_un.d_val;
    return 0;
}

static void *dynamic_table(const struct dl_phdr_info *library, long tag) {
    uintptr_t address = dynamic_entry(library, tag);
    /* Not every loader has added the library's own address. */
    return (void *)(address < library->dlpi_addr ? address + library->dlpi_addr : address);
}

/* Has a library call `ours` where it imports `name`. */
bool redirect(const struct dl_phdr_info *library, const char *name, void *ours) {
    uintptr_t page = getauxval(AT_PAGESZ);
    const ElfW(Sym) *symbols = dynamic_table(library, DT_SYMTAB);
    const char *names = dynamic_table(library, DT_STRTAB);
    struct range frozen = segment(library, PT_GNU_RELRO, 0);
    frozen.size -= Py_MIN((frozen.start + frozen.size) % page, frozen.size);
    static const long tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    for (int table = 0; table < 2; table++) {
        const ElfW(Rela) *entry = dynamic_table(library, tables[table][0]);
        for (size_t left = dynamic_entry(library, tables[table][1]) / sizeof *entry; left--;
             entry++) {
            size_t symbol = ELF64_R_SYM(entry->r_info);
            const char *its = names + symbols[symbol].st_name;
            if (!symbol || *its != *name || strcmp(its, name)) continue;
            void **slot = (void **)(library->dlpi_addr + entry->r_offset);
            if (*slot == ours) return true;
            uintptr_t start = (uintptr_t)slot - (uintptr_t)slot % page;
            if (syscall(SYS_mprotect, start, page, PROT_READ | PROT_WRITE)) return false;
            *slot = ours;
            if (HOLDS(frozen, slot)) syscall(SYS_mprotect, start, page, PROT_READ);
            return true;
        }
    }
    return false;
}

END_UNSEEN
