name: numpy
about: NumPy, built with its own meson and Cython on the host's Python.

version:
  "3.13": 2.4.6
  "3.14": 2.5.5

source:
  pypi: numpy
  sha256:
    2.4.6: f3a3570c4a2a16746ac2c31a7c7c7b0c186b95ce902e33db6f28094ed7387dda
    2.5.5: 5cddc243c75114ba845f01b1f87aca1572dbf7b6c2d88636ed3e1d2bccd7f1bf

build:
  host-scripts:
    MESON: vendored-meson/meson/meson.py
  wheel:
    config-settings:
      setup-args: ["-Db_sanitize=${{ sanitizer }}", -Db_lundef=false, -Dbuildtype=debugoptimized]

options:
  simd:
    about: The kernels that are chosen by CPU at run time. They add a third to the build.
    default: "off"
    target-default: "on"
    values:
      "off":
        config-settings:
          setup-args:
            - -Dcpu-dispatch=none
            - -Ddisable-highway=true
            - -Ddisable-svml=true
            - -Ddisable-intel-sort=true
      "on": {}
  blas:
    about: >-
      NumPy's bundled routines are instrumented. `instrumented` builds OpenBLAS and checks that too.
      `openblas` is the system's, which is the fastest and is not checked.
    default: bundled
    values:
      bundled:
        config-settings:
          setup-args: [-Dblas=none, -Dlapack=none]
      instrumented:
        needs: [openblas]
        config-settings:
          setup-args: [-Dblas=openblas, -Dlapack=none] # numpy.linalg keeps its bundled LAPACK
      openblas:
        apt: libopenblas-dev
        config-settings:
          setup-args: [-Dblas=openblas, -Dlapack=openblas]
  optimize:
    about: The compiler's -O level. At 1, code with no numeric loops of note is left at 0.
    default: "1"
    values:
      "1":
        cflags: -O1
        # Cython's glue, the copy of LAPACK that numpy.linalg does not use, and the test modules.
        env:
          UNOPTIMIZED_OBJECTS: "*.pyx.c.o */lapack_lite.*.p/* */lib_simd.* */_*_tests.*.p/*"
      "2": {cflags: -O2}
  debug-info:
    about: Reports need only lines. `full` lets a debugger show variables, and builds more slowly.
    default: lines
    values:
      lines: {cflags: -gline-tables-only}
      full: {}

suppressions: [../suppressions/numpy.txt]
sanitizers:
  undefined:
    source-suppressions: ["tools/ci/ubsan_suppressions_${{ arch }}.txt"]

suites:
  default:
    kind: pytest
    # NumPy's requirements/test_requirements.txt, and cffi, without which a test skips. Left out are
    # pytest's own pin, the plugins for coverage and for workers, and mypy, which checks only stubs.
    requires:
      - cffi<2; python_version < "3.14" # later releases refuse the free-threaded 3.13
      - cffi; python_version >= "3.14"
      - charset-normalizer
      - cython
      - hypothesis==6.142.2; python_version < "3.14"
      - hypothesis==6.152.1; python_version >= "3.14"
      - meson
      - ninja
      - pytest-timeout
      - setuptools
      - typing-extensions
      - tzdata
    apt: [gfortran]
    env:
      # The tests compile about a hundred small modules, whose speed does not matter.
      CFLAGS: -O0
      CXXFLAGS: -O0
      FFLAGS: -O0
      # Tests that need more skip themselves. The sanitizer's shadow memory triples what they take.
      NPY_AVAILABLE_MEM: 1 GB
    suppressions: [../suppressions/numpy-tests.txt]
    skip:
      "*/test_f2py2e.py::test_no_freethreading_compatible": It needs an import to turn the GIL on.
    in-order: ["*/test_f2py2e.py"] # its tests leave files and settings behind
    args: [--pyargs]
    tests: [numpy]
