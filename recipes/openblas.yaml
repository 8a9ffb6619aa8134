name: openblas
about: OpenBLAS in the version that the system has. Debian's source holds no LAPACK, so neither does this.
source: {debian-source: openblas}
system:
  apt: [cmake, dpkg-dev]
build:
  library: cmake
  library-args:
    - -DBUILD_WITHOUT_LAPACK=ON
    - -DNOFORTRAN=1
    # The kernels for a real processor are assembly, in which no race can be seen. These are C.
    - -DTARGET=GENERIC
    - -DDYNAMIC_ARCH=OFF
    # Its own pool hands work over by relaxed and volatile accesses, which order nothing for the
    # sanitizer. So each call stays in its caller's thread, and a lock guards the buffers.
    - -DUSE_THREAD=0
    - -DUSE_OPENMP=OFF
    - -DUSE_LOCKING=ON
    - -DNUM_THREADS=256 # twice as many callers get a buffer, whichever machine builds it
  # Its test programs cannot be left out, and clang refuses their old C.
  cflags: [-O1, -gline-tables-only, -Wno-error=implicit-int]
