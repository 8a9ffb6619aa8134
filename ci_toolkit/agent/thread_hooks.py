"""Follows every thread: which test started it, and what it raised with nobody to catch it."""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from . import internals
from .channel import describe
from .messages import Failure
from .runtime import child_hook, native

STARTER = "_ci_toolkit_test"  # the attribute of a thread that names the test which started it
_CALLBACK = "a callback on a native thread"
_all_threads = threading.enumerate  # bound now, because tests may replace it


def _is_native_thread() -> bool:
    """Whether `threading` did not start it. Asking for the current thread would register it."""
    me, foreign = threading.get_ident(), internals.FOREIGN_THREAD.get()
    return all(one.ident != me or isinstance(one, foreign) for one in _all_threads())


class ThreadHooks:
    def __init__(self, *, wrap: bool) -> None:
        self.started_any = False  # since the test began
        self._test = ""
        self._errors: list[Failure] = []
        child_hook.threads_linger = wrap
        start = threading.Thread.start

        @functools.wraps(start)
        def start_noted(thread: threading.Thread) -> None:
            self.started_any = True
            thread.__dict__[STARTER] = self._test
            start(thread)

        threading.Thread.start = start_noted  # type: ignore[method-assign, assignment]
        threading.excepthook = self._thread_failed

    def begin(self, test: str) -> None:
        self._test, self.started_any = test, False
        threading.excepthook = self._thread_failed
        self.hook_callbacks()
        native.allow_lingering()

    def hook_callbacks(self) -> None:
        """Goes in front of the hooks that get what native code cannot raise, unless it is there."""
        if getattr(sys.unraisablehook, "func", None) != self._unraisable:
            sys.unraisablehook = functools.partial(self._unraisable, sys.unraisablehook)
        if getattr(sys.excepthook, "func", None) != self._printed:
            sys.excepthook = functools.partial(self._printed, sys.excepthook)

    def _thread_failed(self, failure: "threading.ExceptHookArgs") -> None:
        name = failure.thread.name if failure.thread else "a thread"
        starter = getattr(failure.thread, STARTER, self._test)
        if starter != self._test:
            name += f" (started by {starter or 'an import'})"
        self._note_error(name, failure.exc_value)

    def _unraisable(self, earlier_hook: Callable[[Any], object], failure: Any) -> None:
        # This is how threads of the _thread module report their exceptions.
        if "in thread started by" in (failure.err_msg or ""):
            self._note_error("a thread", failure.exc_value)
        elif _is_native_thread():
            self._note_error(_CALLBACK, failure.exc_value)
        else:
            earlier_hook(failure)

    def _printed(self, earlier_hook: Callable[..., object], *failure: Any) -> None:
        """`PyErr_Print` ends here."""
        if _is_native_thread():
            self._note_error(_CALLBACK, failure[1])
        else:
            earlier_hook(*failure)

    def _note_error(self, thread: str, error: BaseException | None) -> None:
        if error is not None and not isinstance(error, SystemExit):
            self._errors.append(describe(error, f"Uncaught in {thread}: "))

    def take_errors(self) -> list[Failure]:
        """The exceptions that ended a thread."""
        errors, self._errors = self._errors, []
        return errors
