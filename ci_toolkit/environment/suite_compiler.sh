# The body of each compiler command that a test can find. suite_tools.py puts these in front of it:
# $compiler, $folder, which holds this command, and the function instrumenting.
#
# The compiler stays the one that the test asked for. What it links gets a runtime that does
# nothing, so it loads in any program. In the interpreter, the sanitizer's own comes first.
# shellcheck shell=sh disable=SC2154

# ccache, for one, looks along PATH for the real compiler.
PATH=:$PATH:
case $PATH in *:"$folder":*) PATH=${PATH%%:"$folder":*}:${PATH#*:"$folder":} ;; esac
PATH=${PATH#:}
PATH=${PATH%:}

runtime=$folder/../libnoop_runtime.so
how=instrumenting
has_input=
for word do
    case $word in
        # No code is made, or it is for a platform of the test's own.
        -E | -S | -M | -MM | -fsyntax-only | \
            -m32 | -mx32 | -target | --target=* | -ffreestanding | -nostdlib | -nodefaultlibs)
            exec "$compiler" "$@" ;;
        # The test has its own ideas about sanitizers, or threads whose locks ours cannot see.
        # The run names such a library, if it is loaded, as one that is not instrumented.
        -fsanitize=* | -fno-sanitize=* | -fopenmp | -fopenmp=*) how="exec" ;;
        -c | -r) runtime= ;;
        -static | -static-pie) runtime=${runtime:+$folder/../noop_runtime.o} ;;
        - | [!-]*) has_input=1 ;;
    esac
done

# A question about the compiler itself, such as --version.
[ -n "$has_input" ] || exec "$compiler" "$@"
[ -z "$runtime" ] || set -- "$@" -Xlinker "$runtime"
$how "$compiler" "$@"
