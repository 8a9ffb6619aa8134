"""The native module's functions for exploring, or what stands for them in a plain interpreter."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

from ..runtime import native


class _Absent:
    # Not os.fork(), whose handlers would change the state that is to be explored.
    fork = ctypes.PyDLL(None).fork

    def call_afresh(self, function: Callable[[], None]) -> None:
        try:
            function()
        finally:
            os._exit(1)

    def take_point_counts(self) -> tuple[int, int]:
        return 0, 0

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *arguments: None


IS_PRESENT = "call_afresh" in vars(native)
sanitizer: Any = native if IS_PRESENT else _Absent()
