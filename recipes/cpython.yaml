name: cpython
about: Free-threaded CPython with a sanitizer.

# The first is the default. A project that it does not fit gets the next that does.
version:
  "3.13": 3.13.15
  "3.14": 3.14.7
  "3.15": 3.15.2

source:
  url: https://www.python.org/ftp/python/${{ version }}/Python-${{ version }}.tar.xz
  debian: pool/main/p/python${{ series }}/python${{ series }}_${{ version }}.orig.tar.xz
  sha256:
    3.13.5: 93e583f243454e6e9e4588ca2c2662206ad961659863277afcdb96801647d640
    3.13.15: 1e66a7945a48390ee4c2a4268a0e4185884059a13c4aab6d148aa208deea4a76
    3.13.18: abb0102e6d4ae027509bcb82327d9dd85515b44a3ba8ad538cfc5e9847029f68
    3.14.4: d923c51303e38e249136fc1bdf3568d56ecb03214efdef48516176d3d7faaef8
    3.14.7: 3b48dac8fb59f62eaa67ac83c1eb12bda1b7a08406dd286e252c11a66be27f81
    3.14.10: de414a57119abef52784d8993e341d53aed635fc2b05c2607d9f98a2c5b72032
    3.15.2: 8b5536d280142ecf6cdfe15d12a21ba1c65e300bbf7b28a8d0cdb849575797de

system:
  apt:
    - libbz2-dev
    - libffi-dev
    - liblzma-dev
    - libncurses-dev
    - libreadline-dev
    - libsqlite3-dev
    - libssl-dev
    - uuid-dev
    - zlib1g-dev

# Until the last step, programs are linked without the sanitizer's runtime. So the Python code that
# the build runs is fast, and that interpreter is kept to run other builds.
build:
  env:
    UNOPTIMIZED_OBJECTS: Modules/_test* Modules/_xx* Modules/xx* Programs/_*
  script:
    # On one core, configure links a program for each of 200 functions. Those that the C library
    # exports, and does not mark as stubs, are answered at once. The rest are still probed.
    - &answer-probes |
      comm -12 <(sed -n 's/.*ac_fn_c_check_func "$LINENO" "\(\w*\)".*/\1/p' configure | sort -u) \
        <(nm -D "$(cc -print-file-name=libc.so.6)" | sed -n 's/.* [TWi] \(\w*\)@@.*/\1/p' | sort) |
        comm -23 - <(cc -dM -E -include limits.h -xc /dev/null |
          sed -n 's/^#define __stub_\(__\)\?\(\w*\).*/\2/p' | sort) |
        sed 's/.*/ac_cv_func_&=yes/' >functions.site
    - |
      CONFIG_SITE=./functions.site LINK_NOOP_RUNTIME=1 ./configure --prefix="$PREFIX" \
        --disable-gil --with-thread-sanitizer \
        --without-ensurepip --without-system-libmpdec LIBS=-rdynamic \
        OPT="-DNDEBUG -O2" $LEFT_OUT
    # These functions take a lock only to read, or fill a cache. The toolkit's readers.c says why
    # that is marked. Unlike a patch, this fits every release, and it moves no line.
    - |
      readers='_PyType_Lookup\w*|_PyType_GetMRO|_PyType_GetBases|type_get_mro|_super_lookup_descr'
      readers+='|get_module_by_def|PyType_GetModuleByDef|hackcheck|PyCell_GetRef|list_item_impl'
      readers+='|ensure_shared_on_read|_Py_dict_lookup_threadsafe|_PyObject_TryGetInstanceAttribute'
      cat "$READERS_HEADER" >>Include/cpython/critical_section.h
      sed -i -E "/^($readers)\(.*[^;]$/,/^}/ {
        s/(BEGIN_TYPE_LOCK|Py_BEGIN_CRITICAL_SECTION|update_cache_gil_disabled)\(.*\);/CI_TOOLKIT_READ(begin); &/
        s/(END_TYPE_LOCK|Py_END_CRITICAL_SECTION|update_cache_gil_disabled)\(.*\);/& CI_TOOLKIT_READ(end);/ }" \
        Objects/{type,dict,list}object.c Include/internal/pycore_cell.h
    - LINK_NOOP_RUNTIME=1 make -j"$JOBS"
    # --help turns the install's bytecode passes into nothing. One is made afterwards.
    - LINK_NOOP_RUNTIME=1 make -s install DESTDIR="$DESTDIR" COMPILEALL_OPTS=--help >/dev/null
    - &keep-build-python |
      install -D python "$DESTDIR$PREFIX/libexec/build-python"
      rm python
    # A test can embed the interpreter with any compiler. Unless it links the sanitizer's runtime
    # too, the one that detects nothing comes out of the archive.
    - ar rs "$DESTDIR$PREFIX"/lib/python*/config-*/libpython*.a "$NOOP_RUNTIME"
    - &link-archive |
      for archive in "$DESTDIR$PREFIX"/lib/python*/config-*/libpython*.a; do
        ln -sf "${archive#"$DESTDIR$PREFIX"/lib/}" "$DESTDIR$PREFIX/lib/"
      done
    # With this path, modules and ctypes find the libraries that recipes built before the system's.
    # Each environment links the program again, with these flags and the toolkit's own C.
    - &link-program |
      path="-Wl,--disable-new-dtags,-rpath,'\$\$ORIGIN/../lib'"
      make python LDFLAGS_NODIST="$path"
      install python "$DESTDIR$PREFIX/bin/python$PYTHON_SERIES"
      make -s --eval "flags:; @echo $path \$(LINKFORSHARED) \$(LIBS) \$(MODLIBS) \$(SYSLIBS)" flags \
        >"$DESTDIR$PREFIX/libexec/link-flags"

# These have no runtime that does nothing, so the interpreter that runs builds has the real one.
sanitizers:
  address: &in-one-thread
    script:
      - *answer-probes
      - |
        CONFIG_SITE=./functions.site ./configure --prefix="$PREFIX" --disable-gil \
          --without-freelists --without-ensurepip --without-system-libmpdec \
          LIBS="-rdynamic -l:libstdc++.so.6" OPT="-DNDEBUG -O2" $LEFT_OUT
      # An object on a free list would not count as freed. 3.13 has the option above for that.
      - sed -i -E 's/(define Py_\w+_MAXFREELIST) [0-9]+/\1 0/' Include/internal/pycore_freelist*.h
      # The toolkit's checked_objects.c says what these two functions are for.
      - |
        sed -i -E '/^#include "Python.h"/a\
        void *ci_toolkit_block_behind(void *) __attribute__((weak)), *ci_toolkit_stand_in_of(void *) __attribute__((weak));
          s/\(char\*\)block \+ a->offset/(char*)(ci_toolkit_block_behind ? ci_toolkit_block_behind(block) : block) + a->offset/
          s/_mi_ptr_segment\(op\)/_mi_ptr_segment(ci_toolkit_stand_in_of ? ci_toolkit_stand_in_of(op) : op)/' \
          Python/gc_free_threading.c
        grep -q 'block_behind(block)' Python/gc_free_threading.c
        grep -q 'stand_in_of(op)' Python/gc_free_threading.c
      # Without a lock, these look at an object that another thread may just have freed. They are
      # made for that, and check afterwards.
      - |
        hopeful='_Py_TryIncrefFast|_Py_TryIncRefShared|_Py_TryIncrefCompareStackRef'
        sed -i -E "/^($hopeful|compare_unicode_unicode_threadsafe)\(/,/^}/ {
          s/^\w+\(/__attribute__((no_sanitize(\"address\"), flatten)) &/
          s/_PyObject_HasDeferredRefcount\(op\)/op->ob_gc_bits \& _PyGC_BITS_DEFERRED/
          s/_Py_IsImmortal\(startkey\)/startkey->ob_ref_local == _Py_IMMORTAL_REFCNT_LOCAL/ }" \
          Include/internal/pycore_{object,stackref}.h Objects/dictobject.c
      # In 3.14, an OrderedDict's last iterator frees it and then unlocks it, as pytest starts.
      - |
        sed -i '/^odictiter_nextkey(/,/^}/ {
          s/PyObject \*res;/& PyObject *kept = Py_NewRef(di->di_odict);/
          s/return res;/Py_DECREF(kept); &/ }' Objects/odictobject.c
      # The interpreter has leaks of its own, which would fail every program that lost our options.
      - |
        echo 'const char *__asan_default_options(void) { return "detect_leaks=0:allocator_may_return_null=1"; }' \
          >>Programs/python.c
      - make -j"$JOBS"
      - make -s install DESTDIR="$DESTDIR" COMPILEALL_OPTS=--help >/dev/null
      - *keep-build-python
      - *link-archive
      - *link-program
  undefined: *in-one-thread

options:
  refcounts:
    sanitizer: thread
    about: Stock reference counts order threads by accident, which hides most races.
    default: relaxed
    values:
      relaxed:
        patches:
          - patches/refcounts.patch
          - patches/incref-in-*.patch
        note: >-
          CPython is patched so that its reference counts do not order threads and hide races
          (cpython.refcounts=relaxed).
      stock:
        note: >-
          Races may be missed: with cpython.refcounts=stock, CPython's reference counts order
          threads by accident.
  debug-info:
    about: Reports need only lines. `full` lets a debugger show variables, and builds more slowly.
    default: lines
    values:
      lines: {cflags: -gline-tables-only}
      full: {}
  rare-modules:
    about: tkinter, dbm.gnu, dbm.ndbm and compression.zstd, which need more system packages.
    default: "off"
    values:
      "off":
        env:
          LEFT_OUT: >-
            py_cv_module__tkinter=n/a py_cv_module__gdbm=n/a py_cv_module__dbm=n/a
            py_cv_module__zstd=n/a
      "on":
        env: {LEFT_OUT: ""}
        apt: [tk-dev, libgdbm-dev, libgdbm-compat-dev, libzstd-dev]

suppressions: [../suppressions/cpython.txt]
source-suppressions: [Tools/tsan/suppressions_free_threading.txt]

suites:
  default:
    kind: regrtest
    args: [--tsan]
    # Some of CPython's tests crash on purpose, and check how.
    sanitizer-options: {handle_segv: "0"}
