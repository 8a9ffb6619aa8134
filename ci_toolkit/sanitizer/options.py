"""TSAN_OPTIONS: those that a run needs, and which of anybody else's it can accept."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_toolkit.errors import InputError, nearest

VARIABLE = "TSAN_OPTIONS"
MAX_CHARACTERS = 16 * 1024

_DEFAULTS = {
    "allocator_may_return_null": "1",  # tests ask for absurd sizes and expect MemoryError
    "atexit_sleep_ms": "0",
    "history_size": "7",  # against "failed to restore the stack"
    "second_deadlock_stack": "1",
}
# 2 keeps the runtime's handler in place. Behind faulthandler's, which pytest and absl install, it
# fails with "nested bug" and loses the native stack.
CRASH_HANDLERS = dict.fromkeys(("handle_segv", "handle_sigbus", "handle_sigfpe"), "2")
_REQUIRED = {
    # Exit code 66 would fail tests that check a child's status. Without abort_on_error, a
    # segfault would then exit with 0.
    "exitcode": "0",
    "abort_on_error": "1",
    "halt_on_error": "0",
    "print_suppressions": "1",
    "color": "auto",  # no log is a terminal, and native/module/holders.c needs the question asked
}
# With any other value, races go unreported or unrecognised.
_WATCHFUL = {
    "die_after_fork": "1",
    "flush_memory_ms": "0",
    "force_seq_cst_atomics": "0",
    "ignore_interceptors_accesses": "0",
    "ignore_noninstrumented_modules": "0",
    "intercept_intrin": "1",
    "io_sync": "1",
    "memory_limit_mb": "0",
    "report_atomic_races": "1",
    "report_bugs": "1",
    "stop_on_start": "0",
    "symbolize": "1",
}
# Each of these, when off, drops one kind of report other than races.
_KINDS_OF_REPORT = (
    "detect_deadlocks", "report_destroy_locked", "report_mutex_bugs", "report_signal_unsafe",
    "report_thread_leaks",
)  # fmt: skip
# The runner decides where reports go and what they look like.
_OURS = (
    "demangle", "external_symbolizer_path", "force_background_thread", "help", "include",
    "include_if_exists", "log_exe_name", "log_path", "log_suffix", "log_to_syslog",
    "print_summary", "stack_trace_format", "strip_path_prefix", "symbolize_inline_frames",
    "symbolize_vs_style", "verbosity",
)  # fmt: skip
_SWITCHES = (
    "allocator_may_return_null", "allow_user_segv_handler", "disable_coredump", "dump_registers",
    "enable_annotations", "no_huge_pages_for_shadow", "print_cmdline", "print_full_thread_history",
    "second_deadlock_stack", "suppress_equal_addresses", "suppress_equal_stacks",
    "use_sigaltstack",
)  # fmt: skip
_NUMBERS = (
    "atexit_sleep_ms", "clear_shadow_mmap_threshold", "flush_symbolizer_ms", "handle_abort",
    "handle_segv", "handle_sigbus", "handle_sigfpe", "handle_sigill", "handle_sigtrap",
    "hard_rss_limit_mb", "history_size", "malloc_context_size", "max_allocation_size_mb",
    "mmap_limit_mb", "print_module_map", "soft_rss_limit_mb",
)  # fmt: skip
_TRUTH = {"1": "1", "true": "1", "yes": "1", "0": "0", "false": "0", "no": "0"}
_SEPARATORS = " ,:\n\t\r"
_OPTION = re.compile(r"""([^= ,:\n\t\r]+)=(?:"([^"]*)"|'([^']*)'|(?!["'])([^ ,:\n\t\r]*))""")


@dataclass(frozen=True)
class Accepted:
    options: dict[str, str]
    notes: tuple[str, ...] = ()
    suppression_file: Path | None = None


def parse_options(text: str, origin: str = VARIABLE) -> dict[str, str]:
    """Splits as the runtime does. The last value of a name stands."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{origin} is longer than the limit of {MAX_CHARACTERS:,} characters.")
    options = {}
    rest = text.strip(_SEPARATORS)
    while rest:
        found = _OPTION.match(rest)
        if not found:
            raise InputError(f"{origin}: expected NAME=VALUE at {rest[:40]!r}.")
        options[found[1].lower()] = found[2] or found[3] or found[4] or ""
        rest = rest[found.end() :].lstrip(_SEPARATORS)
    return options


def format_options(options: Mapping[str, str], separator: str = " ") -> str:
    return separator.join(f"{name}={_quoted(value)}" for name, value in options.items())


def _quoted(value: str) -> str:
    if not any(character in value for character in _SEPARATORS + "\"'"):
        return value
    for quote in "\"'":
        if quote not in value:
            return f"{quote}{value}{quote}"
    raise InputError(f"The sanitizer cannot take a path with both kinds of quote: {value}")


def accept(given: Mapping[str, str], origin: str) -> Accepted:
    """Sorts somebody's options into those that apply, are ignored with a note, or are refused."""
    options, notes, suppression_file = {}, [], None
    for name, written in given.items():
        value = _TRUTH.get(written.lower(), written)
        if name == "suppressions":
            suppression_file = Path(written) if written else None
        elif name in _WATCHFUL:
            if value != _WATCHFUL[name]:
                raise InputError(
                    f"{origin}: {name}={written} would keep the sanitizer from reporting races.",
                    hint=f"Remove {name} from {origin}.",
                )
        elif name in _REQUIRED or name in _OURS:
            if value != _REQUIRED.get(name):
                notes.append(f"{name} in {origin} was ignored: the runner sets it.")
        else:
            _check_value(name, value, origin)
            options[name] = value
            if name in _KINDS_OF_REPORT and value == "0":
                notes.append(f"{name}=0 in {origin} switches off one kind of report.")
    return Accepted(options, tuple(notes), suppression_file)


def _check_value(name: str, value: str, origin: str) -> None:
    """The runtime ignores a misspelt name in silence, and dies of a wrong value."""
    if name in _NUMBERS:
        if not (value.isascii() and value.isdigit()):
            raise InputError(f"{origin}: {name} takes a number, not {value!r}.")
    elif name in _SWITCHES or name in _KINDS_OF_REPORT:
        if value not in ("0", "1"):
            raise InputError(f"{origin}: {name} takes 0 or 1, not {value!r}.")
    else:
        known = [*_NUMBERS, *_SWITCHES, *_KINDS_OF_REPORT, *_WATCHFUL, *_REQUIRED, "suppressions"]
        raise InputError(
            f"{origin}: {name} is not an option that a run accepts.", hint=nearest(name, known)
        )


def run_options(accepted: Mapping[str, str]) -> dict[str, str]:
    """All of a run's options but those that hold paths."""
    return {**_DEFAULTS, **CRASH_HANDLERS, **accepted, **_REQUIRED}


def interactive_options(symbolizer: Path) -> dict[str, str]:
    """For a command of the user's own: reports go to the terminal, and exit code 66 stays."""
    return {**_DEFAULTS, "external_symbolizer_path": str(symbolizer)}
