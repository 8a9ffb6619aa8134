# The body of every compiler command that a build can find. shims.py puts these in front of it:
# $compiler, $ccache, $linker, $noop_runtime, $slots, $trace, and the function with_our_flags,
# which ends them with $level.
#
# Whatever a project asks for, its code comes out instrumented and with symbols: flags that
# would undo that are dropped, and ours come last. trace.py reads what is left in $trace.

action=link
inputs=
output=
depfile=
tracked=
held=
previous=
tab='	'

for word do
    shift
    case $previous in -o) output=$word ;; -MF) depfile=$word ;; esac
    previous=$word
    if [ -n "$held" ]; then
        case $held$word in
            -Xlinker-s | -Xlinker-S | -Xlinker-x | -Xlinker--strip-* | -Xlinker--no-undefined) ;;
            -Xclang-fsanitize-*list=* | -Xclang-fno-sanitize-*) ;;
            *) set -- "$@" "$held" "$word" ;;
        esac
        held=
        continue
    fi
    case $word in
        -Xlinker | -Xclang) held=$word; continue ;;
        -s | -g0 | -fno-sanitize=* | -flto | -flto=* | -ffat-lto-objects | -fno-fat-lto-objects)
            continue ;;
        -Wl,*)
            # A shared library leaves the sanitizer's functions undefined, for the program to supply.
            word=$word,
            for unwanted in -s -S -x --strip-all --strip-debug --no-undefined -z,defs; do
                while :; do
                    case $word in
                        *,"$unwanted",*) word=${word%%,"$unwanted",*},${word#*,"$unwanted",} ;;
                        *) break ;;
                    esac
                done
            done
            word=${word%,}
            [ "$word" = -Wl ] && continue
            inputs=$inputs$tab ;;
        -c) [ $action = preprocess ] || action=compile ;;
        -E | -S | -M | -MM | -fsyntax-only) action=preprocess ;;
        -shared | -r) [ $action != link ] || action=library ;;
        -MD | -MMD) word=-MD tracked=1 ;;
        -MF?*) depfile=${word#-MF} ;;
        -Wp,-MD,* | -Wp,-MMD,*) ccache= ;;
        - | [!-]*) inputs=$inputs$tab$word ;;
    esac
    set -- "$@" "$word"
done

# A question about the compiler itself, such as --version.
[ -n "$inputs" ] || exec "$compiler" "$@"

# These patterns name objects whose speed does not matter. They compile in a quarter of the time.
level=
set -f
for pattern in ${UNOPTIMIZED_OBJECTS-}; do
    # shellcheck disable=SC2254
    case $action:$output in compile:$pattern) level=-O0 ;; esac
done
set +f

case $action:${ccache:+cached}:$output in
    compile:cached:*.o)
        # With a list of the headers, ccache need not run the preprocessor a second time. It also
        # gives that list back on a hit, when no compiler runs to print it.
        [ -n "$tracked" ] || set -- "$@" -MD
        depfile=${depfile:-${output%.o}.d}
        unset CC_PRINT_HEADERS
        set -- "$ccache" "$compiler" "$@" ;;
    compile:* | preprocess:*) depfile=; set -- "$compiler" "$@" ;;
    *)
        depfile=
        # Like GNU ld, accept a version script that names a symbol which is not there.
        set -- "$compiler" "$@" -fuse-ld=lld "--ld-path=$linker" -Wl,--undefined-version
        if [ $action = link ] && [ -n "${LINK_NOOP_RUNTIME-}" ]; then
            set -- "$@" -fno-sanitize-link-runtime "$noop_runtime"
        elif [ $action = library ] && [ -d "$trace" ]; then
            set -- "$@" -Xlinker "-Map=$(mktemp "$trace/map.XXXXXX")"
        fi ;;
esac

if [ -p "$slots" ]; then
    # Builds that run side by side share --jobs: each line in this pipe is a free slot.
    read -r _ <"$slots"
    trap 'echo >"$slots"' EXIT
    trap 'exit 143' HUP INT TERM
elif [ ! -d "$trace" ]; then
    with_our_flags exec "$@"
fi
with_our_flags command "$@"
status=$?
if [ -d "$trace" ]; then
    printf '%s\t%s\t%s\t%s%s\n' $status $action "$PWD" "$output" "$inputs" >>"$trace/calls.$$"
    [ ! -f "$depfile" ] || cat "$depfile" >>"$trace/rules.$$"
fi
exit $status
