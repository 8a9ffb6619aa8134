"""The agent's end of the conversation with the host: one JSON object a line, over a socket."""

import _socket
import os
import struct
from json import JSONDecoder, JSONEncoder
from typing import Any

Message = dict[str, Any]

# Bound now, because tests may replace the functions of the json module.
_encode = JSONEncoder(separators=(",", ":")).encode
_decode = JSONDecoder().decode
_DESCRIPTOR = struct.Struct("i")
_MAX_DESCRIPTORS = 16


class Channel:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._socket = _socket.socket(fileno=descriptor)
        self._socket.setblocking(True)
        self._buffer = b""
        self.descriptors: list[int] = []  # those that came with messages, in order

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, event: str, **fields: Any) -> None:
        try:
            self._socket.sendall(_encode({"event": event, **fields}).encode() + b"\n")
        except OSError:
            try:
                os.write(2, b"The socket to the runner was closed.\n")
            finally:
                os._exit(1)

    def has_message(self) -> bool:
        return b"\n" in self._buffer

    def receive(self) -> Message:
        while not self.has_message():
            data, ancillary, _, _ = self._socket.recvmsg(
                16384,
                _socket.CMSG_SPACE(_MAX_DESCRIPTORS * _DESCRIPTOR.size),
                _socket.MSG_CMSG_CLOEXEC,
            )
            if not data:
                os._exit(1)  # the host is gone
            self._buffer += data
            for _, _, packed in ancillary:
                self.descriptors += [number for (number,) in _DESCRIPTOR.iter_unpack(packed)]
        line, _, self._buffer = self._buffer.partition(b"\n")
        message: Message = _decode(line.decode())
        return message

    def close(self) -> None:
        self._socket.close()
