"""A loopback relay at which a test can step into one request, or count what a server sends."""

import contextlib
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    """`once[text]` is called before the first request with that text goes on. If it says so, the answer is lost."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port, self.once, self.url = port, {}, f"http://127.0.0.1:{self.server_address[1]}"
        self.answered_bytes = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Connection(socketserver.BaseRequestHandler):
    loses_answer = False

    def handle(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.server.port)) as store:
            for each in (store, self.request):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.answer, args=(store,), daemon=True).start()
            while sent := self.request.recv(1 << 16):
                for text in [text for text in self.server.once if text in sent]:
                    self.loses_answer = self.server.once.pop(text)() == "lose the answer"
                store.sendall(sent)

    def answer(self, store):
        with contextlib.suppress(OSError):
            while (sent := store.recv(1 << 16)) and not (self.loses_answer and b"HTTP/1.1 200" in sent):
                self.server.answered_bytes += len(sent)
                self.request.sendall(sent)
        with contextlib.suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)
