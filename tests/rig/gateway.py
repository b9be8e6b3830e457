"""A proxy on a real socket, through which a test watches and spoils any client's requests."""

import threading
import time
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

REWRITTEN = {"host", "connection", "content-length", "content-encoding", "transfer-encoding"}


def passing(request, send):
    return send()


class Gateway:
    """Each request goes through `meddle(request, send)`, which gives a response, or None to hang
    up. A connection carries one request, so that `stop` is felt at once.
    """

    def __init__(self, running):
        self.running, self.requests, self.meddle = running, [], passing
        self.share, self.port, self._server = None, 0, None
        self.ahead, self.headers = 0, {}  # seconds added to `Date`; others, or None to hide one
        self.start()
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def uploads(self):
        return [request.content for request in self.requests if request.method == "POST"]

    def on_upload(self, meddle):
        """Meddle with uploads alone."""
        self.meddle = lambda r, send: meddle(r, send) if r.method == "POST" else send()

    def refuse_uploads(self, status, headers=None):
        headers = {"Access-Control-Allow-Origin": "*", **(headers or {})}
        self.on_upload(lambda request, send: httpx.Response(status, headers=headers))

    def start(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), _Handler)
        self._server.gateway, self.port = self, self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        def send():
            response = self.running.http.send(request)
            if self.share is not None:
                response.headers["X-Dares-Share"] = self.share
            if self.ahead:
                response.headers["Date"] = formatdate(time.time() + self.ahead, usegmt=True)
            for name, value in self.headers.items():
                response.headers.pop(name, None)
                response.headers.update({} if value is None else {name: value})
            return response

        self.requests.append(request)
        return self.meddle(request, send)


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        gateway = self.server.gateway
        request = httpx.Request(
            self.command,
            gateway.running.url + self.path,
            headers=_kept(self.headers.items()),
            content=self.rfile.read(int(self.headers.get("Content-Length", 0))),
            extensions={"timeout": {"read": 60}},
        )
        with suppress(ConnectionError, httpx.TransportError):  # either end may be gone by now
            if (response := gateway.answer(request)) is not None:
                self.send_response_only(response.status_code)
                for header in _kept(response.headers.items()):
                    self.send_header(*header)
                self.send_header("Content-Length", len(response.content))
                self.end_headers()
                self.wfile.write(response.content)

    do_GET = do_POST = do_OPTIONS = relay


def _kept(headers):
    return [(name, value) for name, value in headers if name.lower() not in REWRITTEN]
