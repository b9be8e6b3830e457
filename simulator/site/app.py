"""The site's pages. It knows no reader: it sets no cookie, and keeps no log."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from socket import socket
from typing import Any, NamedTuple

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from jinja2 import Template

from dares.server.hosting import web
from dares.server.hosting.application import new_app
from dares.server.hosting.origins import as_origin
from dares.simulator.site.newsstand import Newsstand

SECTIONS, HEADLINES = 8, 12
# All that the browser client needs of a policy, beside the site's own files.
POLICY = (
    "default-src 'none'; script-src 'self' {0}; connect-src {0}; worker-src blob:; "
    "style-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
)


class Snippet(NamedTuple):
    """What a publisher writes into its pages."""

    server: str  # as a browser reaches it
    join_key: str
    keyholder: str | None
    options: Mapping[str, Any]  # of the JavaScript client


def site_app(newsstand: Newsstand, snippet: Snippet) -> FastAPI:
    app = new_app("The Synthetic Times", openapi_url=None)
    template = Template(_text("page.html"), autoescape=True, trim_blocks=True, lstrip_blocks=True)
    policy = POLICY.format(as_origin("/".join(snippet.server.split("/")[:3])))

    def page(status: int = 200, **content: Any) -> Response:
        sizes = Counter(article.section for article in newsstand.articles().values())
        sections = sorted(name for name, _ in sizes.most_common(SECTIONS))
        html = template.render(snippet=snippet, sections=sections, **content)
        return HTMLResponse(html, status, {"Content-Security-Policy": policy})

    @app.get("/")
    def headlines(section: str | None = None) -> Response:
        listed = [each for each in newsstand.articles().values() if section in (None, each.section)]
        return page(title=(section or "Today").capitalize(), headlines=listed[:HEADLINES])

    @app.get("/read")
    def read(item: str = "") -> Response:
        if article := newsstand.articles().get(item):
            return page(title=article.title, article=article)
        return page(404, title="This article is gone", headlines=[])

    @app.get("/site.css")
    def style() -> Response:
        return Response(_text("site.css"), media_type="text/css")

    @app.get("/site.js")
    def script() -> Response:
        return Response(_text("site.js"), media_type="text/javascript")

    return app


@contextmanager
def in_background(app: FastAPI, listener: socket) -> Iterator[None]:
    server = web.Server(app, web.Address())
    thread = threading.Thread(target=server.run, args=([listener],), name="site", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _text(name: str) -> str:
    return files(__package__).joinpath(name).read_text("utf-8")
