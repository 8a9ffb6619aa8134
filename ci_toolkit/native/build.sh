#!/bin/sh
# Makes the toolkit's C for one interpreter, in a copy of this folder. environment/own_code.py sets
# the variables. `cc` instruments what it compiles, and $PLAIN_CC does not.
set -eu

plain() {
    CCC_OVERRIDE_OPTIONS="#" "$PLAIN_CC" -O2 -DNDEBUG -I"$HEADERS" "--ld-path=$LINKER" \
        -Qunused-arguments "$@"
}

cc -O2 -DNDEBUG -shared -fPIC -I"$HEADERS" "-DSTART_SYMBOL=\"$START_SYMBOL\"" module/*.c -o "$MODULE"

if [ ! -f "$PREFIX/libexec/link-flags" ]; then
    # The user's own interpreter cannot be linked again, so it gets what a library can do.
    plain -shared -fPIC preload/*.c interpreter/c11_threads.c interpreter/notifications.c \
        -ldl -lrt -pthread -o "$PRELOAD"
    exit
fi
plain -shared -fPIC preload/*.c -ldl -pthread -o "$PRELOAD"

for name in address_layout start $SOURCES; do plain -fPIE -c "interpreter/$name.c"; done
wrapped=$(nm ./*.o | sed -n 's/.* T __wrap_/,--wrap=/p' | tr -d '\n')

sanitizer=$FLAGS
if [ -f fences.o ]; then
    # It takes the names of the runtime's atomic operations.
    nm fences.o | sed -n 's/.* T __tsan_\(.*\)/__tsan_\1 __tsan_runtime_\1/p' >renamed
    objcopy --redefine-syms=renamed "$RUNTIME" runtime.a
    sanitizer=runtime.a
fi

cp "$PREFIX"/lib/python*/config-*/libpython*.a python.a
ar d python.a noop_runtime.o
# shellcheck disable=SC2086
plain -Wl,--whole-archive $sanitizer python.a -Wl,--no-whole-archive \
    "$PREFIX"/lib/python*/config-*/python.o ./*.o "-Wl$wrapped" "@$PREFIX/libexec/link-flags" \
    -Wl,--no-as-needed -lpthread -lrt -lm -ldl -lresolv -o "$PYTHON"
