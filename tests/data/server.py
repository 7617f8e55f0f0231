"""A web server on this machine, which can misbehave."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, self.headers.get("Range")
        server.requests.append((self.path, asked))
        trouble = server.troubles.pop(0) if server.troubles else None
        if trouble == "silence":
            self.rfile.read()  # until the client hangs up
        elif trouble:
            self.send_response(trouble)
            self.send_header("Retry-After", "7")
            self.end_headers()
        elif self.path in server.redirects:
            self.send_response(302)
            self.send_header("Location", server.redirects[self.path])
            self.end_headers()
        elif self.path not in server.files:
            self.send_error(404)
        else:
            start = int(asked[len("bytes=") : -1]) if asked and server.resumes else 0
            body = server.files[self.path][start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: server.cuts.pop(0)] if server.cuts else body)

    def log_message(self, *message):
        pass


@contextmanager
def serving(files):
    """`cuts` lists after how many bytes each of the next answers breaks off.

    `troubles` lists a status, or "silence", to give in place of each of the next answers.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.redirects, server.requests = files, {}, []
        server.cuts, server.troubles, server.resumes = [], [], True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
