"""The host's ends of the pipes and sockets to a child process."""

import asyncio
import contextlib
import os
import select
import socket
from collections.abc import Callable, Sequence

from ci_toolkit.agent.messages import Order, encode

_CHUNK = 256 * 1024
_SEND_MILLISECONDS = 60_000
_MOST_CHUNKS_AT_ONCE = 8  # more than a pipe holds, yet a flood cannot keep the host reading


class Reader:
    """Hands over what arrives on a descriptor, as the loop notices it or when asked to."""

    def __init__(self, descriptor: int, on_data: Callable[[bytes], None]) -> None:
        self._descriptor, self._on_data = descriptor, on_data
        self._loop = asyncio.get_running_loop()
        self.is_open = True
        os.set_blocking(descriptor, False)
        self._loop.add_reader(descriptor, self.drain)

    def drain(self) -> None:
        for _ in range(_MOST_CHUNKS_AT_ONCE if self.is_open else 0):
            try:
                data = os.read(self._descriptor, _CHUNK)
            except BlockingIOError:
                return
            except ConnectionResetError:
                data = b""
            if not data:
                self.stop()
                return
            self._on_data(data)

    def stop(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.remove_reader(self._descriptor)


class Connection(Reader):
    """Two pipes or one socket, whose far ends a child is given. Only a socket carries descriptors.

    A line that the child's death cut short is no message.
    """

    def __init__(self, on_line: Callable[[bytes], None], *, as_socket: bool) -> None:
        self._socket: socket.socket | None = None
        if as_socket:
            self._socket, far_end = socket.socketpair()
            events = self._orders = self._socket.fileno()
            self.far_ends = [far_end.detach()] * 2
        else:
            (far_orders, self._orders), (events, far_events) = os.pipe(), os.pipe()
            self.far_ends = [far_orders, far_events]
        self._near_ends = {events, self._orders}
        self._on_line = on_line
        self._partial: list[bytes] = []
        os.set_blocking(self._orders, False)
        super().__init__(events, self._split)

    def _split(self, data: bytes) -> None:
        *lines, rest = data.split(b"\n")
        for line in lines:
            whole, self._partial = b"".join([*self._partial, line]), []
            self._on_line(whole)
        self._partial.append(rest)

    def send(self, order: Order, descriptors: Sequence[int] = ()) -> None:
        if not self._near_ends:
            return
        data, room = encode(order), select.poll()
        room.register(self._orders, select.POLLOUT)
        # If the child is gone, its exit is the next thing that is heard of it.
        with contextlib.suppress(OSError):
            while data and room.poll(_SEND_MILLISECONDS):
                if self._socket and descriptors:
                    sent, descriptors = socket.send_fds(self._socket, [data], descriptors), ()
                else:
                    sent = os.write(self._orders, data)
                data = data[sent:]

    def close_far_ends(self) -> None:
        for descriptor in set(self.far_ends):
            os.close(descriptor)
        self.far_ends = []

    def close(self) -> None:
        self.stop()
        self.close_far_ends()
        if self._socket:
            self._socket.detach()
        while self._near_ends:
            os.close(self._near_ends.pop())
