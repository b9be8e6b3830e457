"""A publisher's site on loopback, and feeds for it to serve."""

import hashlib
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DAY = 86_400
START = 1_700_000_000


def link(number):
    return f"https://news.example/{number}"


def rss(numbers, title="Story", days_apart=0.01):
    items = "".join(
        f"<item><title>{title} {n}</title><link>{link(n)}?utm_source=rss</link>"
        f"<pubDate>{formatdate(START + n * days_apart * DAY, usegmt=True)}</pubDate></item>"
        for n in numbers
    )
    return f'<rss version="2.0"><channel><title>News</title>{items}</channel></rss>'


def sitemap(links, root="urlset", tag="url"):
    entries = "".join(f"<{tag}><loc>{own}</loc></{tag}>" for own in links)
    return f'<{root} xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{entries}</{root}>'


def index(links):
    return sitemap(links, "sitemapindex", "sitemap")


def answer(status, body=b"", **headers):
    def send(request):
        request.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            request.send_header(name.replace("_", "-"), value)
        request.end_headers()
        request.wfile.write(body)

    return send


def dripping(start):
    def send(request):
        request.wfile.write(start)
        while True:  # until the reader goes away
            request.wfile.write(b"a")
            time.sleep(0.05)

    return send


class Site(ThreadingHTTPServer):
    """A page is a text, bytes, or a function that answers. The first two get an ETag."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Visit)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages, self.requests = {}, []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Visit(BaseHTTPRequestHandler):
    def do_GET(self):
        page = self.server.pages.get(self.path.partition("?")[0], answer(404))
        if not callable(page):
            body = page.encode() if isinstance(page, str) else page
            tag = f'"{hashlib.sha256(body).hexdigest()}"'
            page = answer(200, body, ETag=tag)
            page = answer(304) if self.headers["If-None-Match"] == tag else page
        with suppress(OSError):
            page(self)

    def log_request(self, code):
        self.status = code
        self.server.requests.append(self)
