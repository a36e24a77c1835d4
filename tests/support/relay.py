"""A TCP relay on loopback that can vanish as a machine does: without closing its connections."""

import ctypes
import socket
import struct
from contextlib import suppress
from threading import Thread

_SO_ATTACH_FILTER = 26  # Linux
_DROP_EVERY_PACKET = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))  # BPF: return 0


class Relay:
    def __init__(self, target_port):
        self._target = ("127.0.0.1", target_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._clients = []
        self._servers = []
        Thread(target=self._accept, daemon=True).start()

    def vanish(self):
        """The open connections acknowledge nothing more. New ones work, as after a failover."""
        program = struct.pack("HP", 1, ctypes.addressof(_DROP_EVERY_PACKET))
        for client in self._clients:
            client.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)

    def close(self):
        for each in [self._listener, *self._clients, *self._servers]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self._target)
                self._clients.append(client)
                self._servers.append(server)
                Thread(target=_pass_on, args=(client, server), daemon=True).start()
                Thread(target=_pass_on, args=(server, client), daemon=True).start()


def _pass_on(source, target):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
