"""The accept loop that the test servers share."""

import contextlib
import socket
import threading


class Server:
    """Listens on loopback and calls `serve(sock)` on a thread for each connection."""

    def __init__(self, serve, host="127.0.0.1", port=0):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, port), family=family, backlog=1024)
        self.port = self._listener.getsockname()[1]
        self._thread = spawn(self._accept, serve)

    def close(self):
        """Stops listening. Connections that were accepted carry on."""
        shut_down(self._listener)
        self._thread.join()
        self._listener.close()

    def _accept(self, serve):
        with contextlib.suppress(OSError):
            while True:
                spawn(serve, self._listener.accept()[0])


def spawn(function, *args):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


def shut_down(sock, how=socket.SHUT_RDWR):
    """Shuts down the TCP layer, which also wakes a thread that is blocked on the socket."""
    with contextlib.suppress(OSError):
        socket.socket.shutdown(sock, how)
