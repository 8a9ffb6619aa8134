# The body of every compiler command that a build can find. shims.py puts these in front of it:
# $compiler, $ccache, $linker, $noop_runtime, $slots, and the function with_our_flags.
#
# Whatever a project asks for, its code comes out instrumented and with symbols: flags that
# would undo that are dropped, and ours come last.

action=link
inputs=
objects=
tracked=
held=

for word do
    shift
    if [ -n "$held" ]; then
        held=
        case $word in -s | -S | -x | --strip-* | --no-undefined) continue ;; esac
        set -- "$@" -Xlinker "$word"
        continue
    fi
    case $word in
        -Xlinker) held=1; continue ;;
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
            inputs=1 ;;
        -c) [ $action = preprocess ] || action=compile ;;
        -E | -S | -M | -MM | -fsyntax-only) action=preprocess ;;
        -shared | -r) [ $action != link ] || action=library ;;
        -MD | -MMD) tracked=1 ;;
        *.o) inputs=1 objects=1 ;;
        - | [!-]*) inputs=1 ;;
    esac
    set -- "$@" "$word"
done

# A question about the compiler itself, such as --version.
[ -n "$inputs" ] || exec "$compiler" "$@"

case $action in
    compile)
        # With a list of the headers, ccache need not run the preprocessor a second time.
        if [ -n "$ccache" ] && [ -n "$objects" ] && [ -z "$tracked" ]; then set -- "$@" -MD; fi
        set -- ${ccache:+"$ccache"} "$compiler" "$@" ;;
    preprocess) set -- "$compiler" "$@" ;;
    *)
        # Like GNU ld, accept a version script that names a symbol which is not there.
        set -- "$compiler" "$@" -fuse-ld=lld "--ld-path=$linker" -Wl,--undefined-version
        if [ $action = link ] && [ -n "${LINK_NOOP_RUNTIME-}" ]; then
            set -- "$@" -fno-sanitize-link-runtime "$noop_runtime"
        fi ;;
esac

if [ -p "$slots" ]; then
    # Builds that run side by side share --jobs: each line in this pipe is a free slot.
    read -r _ <"$slots"
    trap 'echo >"$slots"' EXIT
    trap 'exit 143' HUP INT TERM
    with_our_flags command "$@"
else
    with_our_flags exec "$@"
fi
