"""Stands in for every host that an agent must not contact."""

import socketserver
import threading
from typing import Self


class Cloud(socketserver.ThreadingTCPServer):
    """It is no HTTP server, so that it also sees the CONNECT of a client that takes it for its HTTPS_PROXY."""

    daemon_threads = True

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Refusal)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.received: list[bytes] = []
        """The first line of each request."""

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Refusal(socketserver.StreamRequestHandler):
    server: Cloud

    def handle(self) -> None:
        self.server.received.append(self.rfile.readline())
        self.wfile.write(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
