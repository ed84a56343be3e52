"""A web server on the loopback address, which can also pass for S3 and Google Cloud Storage."""

import threading
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote


class Host(ThreadingHTTPServer):
    """Serves `files` by path, and counts the `hits` on each.

    A file is bytes, a status, a function that takes the `Reply`, or a list of those for one
    request after another.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Reply)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.hits = Counter()
        self.requests = []
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def serve_folder(self, folder):
        self.files |= {f"/{path.name}": path.read_bytes() for path in folder.iterdir()}


class Reply(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        path = unquote(self.path.partition("?")[0])
        if path.startswith("/download/storage/v1/b/"):
            path = path.removeprefix("/download/storage/v1/b").replace("/o/", "/", 1)
        self.server.hits[path] += 1
        self.server.requests.append((self.path, self.headers))
        file = self.server.files.get(path, 404)
        if isinstance(file, list):
            file = file.pop(0)
        if isinstance(file, bytes):
            self.send(file)
        elif isinstance(file, int):
            self.send(b"", file)
        else:
            file(self)

    def send(self, content, status=200, **headers):
        """Sends a reply. A header that is None is left out."""
        self.send_response(status)
        for name, value in ({"Content_Length": len(content)} | headers).items():
            if value is not None:
                self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def silent(reply):
    reply.server.closing.wait()


def trickling(reply):
    reply.send(b"", Content_Length=10**5)
    while not reply.server.closing.wait(0.01):
        reply.wfile.write(b"x")


def endless(reply):
    reply.send(b"", Content_Length=None, Connection="close")
    while not reply.server.closing.is_set():
        reply.wfile.write(bytes(2**16))


def cut_short(reply):
    reply.send(b"start", Content_Length=1000)
    reply.close_connection = True
