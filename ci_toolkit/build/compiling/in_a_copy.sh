# Some back ends build in a temporary copy of $source. Debug information then gets the project's own
# name for it, $source_name, and the C that was generated there is kept for reports.
if [ -f pyproject.toml ] && [ "$(pwd -P)" != "$source" ] &&
    [ "$(cat pyproject.toml)" = "$(cat "$source/pyproject.toml" 2>/dev/null)" ]; then
    for word do
        case $word in
            [!/-]*.c | [!/-]*.cc | [!/-]*.cpp | [!/-]*.cxx)
                [ -e "$source/$word" ] || cp --parents "$word" "$source" 2>/dev/null ;;
        esac
    done
    set -- "$@" "-fdebug-prefix-map=$PWD=$source_name"
fi
