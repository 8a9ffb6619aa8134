"""A test's output, kept within a cap, and the sanitizer's reports that were printed among it."""

from ci_toolkit.redaction import redact
from ci_toolkit.sanitizer.description import DEFAULT, Sanitizer

CAP_BYTES = 64 * 1024  # half from the start and half from the end
MAX_SANITIZER_BYTES = 8 * 1024 * 1024
# Kept beyond each half until secrets are masked, so that the cut leaves no part of one.
_MARGIN = 8 * 1024
_HALF = CAP_BYTES // 2
_AFTER_SIGN = 256 * 1024  # a report's two mentions of the sanitizer are closer than this


def clip(text: str, limit: int = CAP_BYTES) -> str:
    if len(text) <= limit:
        return text
    return (
        f"{text[: limit // 2]}\n[{len(text) - limit:,} characters left out]\n{text[-limit // 2 :]}"
    )


class Output:
    def __init__(self, secrets: list[str], sanitizer: Sanitizer = DEFAULT) -> None:
        self._signs = [part.title.encode() for part in sanitizer.parts]
        self._secrets = secrets
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0
        self._sanitizer = bytearray()
        self._keep_until = 0

    def add(self, data: bytes) -> None:
        self._keep_if_sanitizer(data)
        self._size += len(data)
        self._head += data[: _HALF + _MARGIN - len(self._head)]
        self._tail += data
        del self._tail[: -(CAP_BYTES + _MARGIN)]

    def _keep_if_sanitizer(self, data: bytes) -> None:
        """A process that lost our options reports here, and the cap must not drop that."""
        before = bytes(self._tail[-256:])
        keeping = self._size < self._keep_until
        if any(sign in before[-len(sign) + 1 :] + data for sign in self._signs):
            self._keep_until = self._size + len(data) + _AFTER_SIGN
            data = data if keeping else b"\n" + before + data
        elif not keeping:
            return
        self._sanitizer += data[: MAX_SANITIZER_BYTES - len(self._sanitizer)]

    def _decoded(self, data: bytes | bytearray) -> str:
        return redact(data.decode(errors="replace"), self._secrets)

    def text(self) -> str:
        if self._size <= CAP_BYTES:
            return self._decoded(self._tail)
        head = self._decoded(self._head)[:_HALF]
        tail = self._decoded(self._tail[-(_HALF + _MARGIN) :])[-_HALF:]
        left_out = f"[{self._size - CAP_BYTES:,} bytes left out: the cap is {CAP_BYTES:,} a test]"
        return f"{head}\n{left_out}\n{tail}"

    def sanitizer_text(self) -> str:
        return self._sanitizer.decode(errors="replace")
