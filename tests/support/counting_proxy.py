"""A TCP proxy on loopback that counts the bytes between its clients and one server."""

import contextlib
import socket
import threading
from urllib.parse import urlsplit


class CountingProxy(contextlib.AbstractContextManager):
    """Forwards connections from `address` to `server_address`. "Sent" and "received" are from the clients' side."""

    def __init__(self, server_address):
        self._server = urlsplit(server_address)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"tcp://127.0.0.1:{self._listener.getsockname()[1]}"
        self._sent_sizes, self._received_sizes, self._sockets = [], [], [self._listener]
        threading.Thread(target=self._accept_connections, daemon=True).start()

    @property
    def sent_bytes(self):
        return sum(self._sent_sizes)

    @property
    def received_bytes(self):
        return sum(self._received_sizes)

    def __exit__(self, *_):
        for connection in self._sockets:
            with connection, contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept_connections(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                server = socket.create_connection((self._server.hostname, self._server.port))
                self._sockets += [client, server]
                for arguments in ((client, server, self._sent_sizes), (server, client, self._received_sizes)):
                    threading.Thread(target=_forward_bytes, args=arguments, daemon=True).start()


def _forward_bytes(source, destination, sizes):
    with contextlib.suppress(OSError):
        destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 20):
            sizes.append(len(data))
            destination.sendall(data)
        destination.shutdown(socket.SHUT_WR)
