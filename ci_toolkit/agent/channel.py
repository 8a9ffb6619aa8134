"""The agent's end of its line to the host."""

import _socket
import functools
import operator
import os
import traceback
from typing import Any, NoReturn

from .messages import Event, Exit, Failure, M, decode, encode

_ROOM_FOR_DESCRIPTORS = _socket.CMSG_SPACE(64)
_CHUNK = 16384
_read, _write = os.read, os.write  # bound now, because tests may replace them


class Channel:
    """Two pipes, since tests may look at their process's sockets. Only a collector, which gets
    descriptors with its orders and runs no test, has one socket for both.
    """

    def connect(self, orders: int, events: int) -> None:
        self._orders, self._events = orders, events
        for descriptor in (orders, events):
            os.set_inheritable(descriptor, False)
            os.set_blocking(descriptor, True)
        self._socket = _socket.socket(fileno=orders) if orders == events else None
        self._buffer = b""
        self.descriptors: list[int] = []  # those that came with orders, oldest first

    def leave_to_parent(self) -> None:
        """In a fork of a collector."""
        assert self._socket
        for descriptor in (self._socket.detach(), *self.descriptors):
            os.close(descriptor)

    def send(self, event: Event) -> None:
        data = encode(event)
        try:
            while data:
                data = data[_write(self._events, data) :]
        except OSError:
            try:
                _write(2, b"The pipe to the runner was closed.\n")
            finally:
                os._exit(1)

    def give_up(self, message: str, detail: str = "") -> NoReturn:
        """Stops the run. An exception would not do: the test framework might swallow it."""
        self.send({"event": "gave-up", "message": message, "detail": detail})
        os._exit(1)

    def fail_session(self, *failures: Failure) -> None:
        """For those that belong to no test."""
        for failure in failures:
            self.send({"event": "session-failed", **failure})

    def receive(self, kind: type[M]) -> M:
        return self._receive(kind)  # type: ignore[return-value]

    def receive_or_exit(self, kind: type[M]) -> M | Exit:
        return self._receive(kind | Exit)  # type: ignore[return-value]

    def receive_any(self, *kinds: Any) -> Any:
        return self._receive(functools.reduce(operator.or_, kinds))

    def _read(self) -> bytes:
        if not self._socket:
            return _read(self._orders, _CHUNK)
        data, ancillary, _, _ = self._socket.recvmsg(
            _CHUNK, _ROOM_FOR_DESCRIPTORS, _socket.MSG_CMSG_CLOEXEC
        )
        for _, _, packed in ancillary:
            self.descriptors += memoryview(packed).cast("i")
        return data

    def _receive(self, expected: object) -> object:
        while b"\n" not in self._buffer:
            if not (data := self._read()):
                os._exit(1)  # the host is gone
            self._buffer += data
        line, _, self._buffer = self._buffer.partition(b"\n")
        return decode(line, expected) or self.give_up(
            "A test process got an unknown, malformed or untimely order.",
            line.decode(errors="replace"),
        )


host = Channel()  # a process has one, which a new fork connects anew


def describe(error: BaseException, place: str = "") -> Failure:
    summary = traceback.format_exception_only(error)[0].strip()
    return {"message": place + summary, "detail": "".join(traceback.format_exception(error))}
