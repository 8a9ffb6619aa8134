"""The corrected twin sets CORRECTED, and `guarded` is then a real lock."""

import contextlib
import threading

CORRECTED = False
guarded = threading.RLock() if CORRECTED else contextlib.nullcontext()
