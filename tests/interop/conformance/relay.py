"""Adds the bearer token that the suite cannot send. Host, Origin and the rest pass as they were written."""

import socket
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer


class Relay(ThreadingTCPServer):
    """Set `gate_port` and `token` before the first request."""

    daemon_threads, request_queue_size = True, 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.origin = f"http://127.0.0.1:{self.server_address[1]}"
        self.url = f"{self.origin}/mcp"


class Exchange(StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        head = []
        while (line := self.rfile.readline()).strip():
            if not line.lower().startswith(b"connection:"):
                head.append(line)
        if not head:
            return
        # One request to a connection, so that there is only one head to find.
        head.append(f"Authorization: Bearer {self.server.token}\r\nConnection: close\r\n\r\n".encode())
        with socket.create_connection(("127.0.0.1", self.server.gate_port)) as gate:
            gate.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            gate.sendall(b"".join(head))
            upward = threading.Thread(target=pour, args=[self.rfile.read1, gate], daemon=True)
            upward.start()
            pour(gate.recv, self.connection)
            upward.join()


def pour(read, sink):
    with suppress(OSError):
        while chunk := read(65536):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
