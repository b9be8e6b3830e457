"""Browsers alone train a masked server, and the server hears nothing that names them or a page."""

import re
from collections import Counter
from contextlib import closing
from urllib.parse import quote

from harness import JOIN, eventually
from rig.publisher import Publisher, Reader

from dares.shared.catalog.items import item_keys
from dares.shared.settings import Settings

PROFILES = 64
READ = (30, 31, 32, 33)  # of three sections, and not the newest
ROUTES = r"/web/[\w/.-]+|/v1/model|/v1/(catalog|shortlist)(\?.*)?|/v1/updates(/[0-9a-f]+)?"


def visitors_list(browser, url):
    with closing(Reader(browser)) as visitor:
        visitor.open(url)
        return visitor.listed()


def test_browsers_train_the_server_and_tell_it_nothing(browser, tmp_path):
    size = Settings.of().batching.batch_size
    with closing(Publisher(tmp_path, batch_size=size, timed_share=0)) as publisher:
        running = publisher.running
        assert running.status()["privacy"]["masked"]
        publisher.articles(publisher.list('consent="contribute"'))
        home = publisher.page("/", publisher.list("", explore=0))
        read = {publisher.id(number) for number in READ}
        assert not read & set(visitors_list(browser, home))

        for _ in range(PROFILES // len(READ)):
            readers = [Reader(browser) for _ in READ]
            for reader, number in zip(readers, READ, strict=True):
                reader.page.goto(publisher.id(number))
            for reader in readers:
                reader.sent()
                reader.close()
        eventually(lambda: running.status()["applied"] == PROFILES)
        assert (running.status()["step"], running.status()["discarded"]) == (2, 0)
        assert set(visitors_list(browser, home)[:4]) == read

        # One more profile reads on, so that anything lasting is sent twice.
        with closing(Reader(browser)) as reader:
            for count, number in enumerate(READ[:2], PROFILES + 1):
                reader.open(publisher.id(number))
                eventually(lambda count=count: running.status()["accepted"] == count)
        check_no_item_is_named(publisher)
        check_no_profile_is_marked(publisher.gateway)


def check_no_item_is_named(publisher):
    ids = [record["item"] for record in publisher.catalog]
    marks = [b"story-", *(quote(own, "").encode() for own in ids)]
    marks += [
        key.to_bytes(8, order) for key in item_keys(ids).tolist() for order in ("little", "big")
    ]
    for request in publisher.gateway.requests:
        assert re.fullmatch(ROUTES, request.url.raw_path.decode())
        assert not {"cookie", "referer"} & set(request.headers)
        whole = b"".join([request.url.raw_path, *map(b"".join, request.headers.raw)])
        assert not [mark for mark in marks if mark in whole or mark in request.content]


def check_no_profile_is_marked(gateway):
    """A header's value is one that all profiles send, or the name of a public model."""
    values = Counter(pair for request in gateway.requests for pair in request.headers.items())
    rare = {name for (name, _), count in values.items() if count < PROFILES}
    assert rare <= {"if-none-match", "content-length"}
    assert len([name for name, _ in values if name == "if-none-match"]) <= 3
    assert {value for name, value in values if name == "authorization"} == {f"Bearer {JOIN}"}

    def runs(body):
        """Of its numbers, and the long words of its header."""
        start = 8 + int.from_bytes(body[:8], "little")
        words = re.findall(rb"[\w+/]{12,}", body[8:start])
        return {*words, *(body[at : at + 12] for at in range(start, len(body) - 12))}

    # What the last profile's two uploads share, another profile's has too.
    *_, other, first, second = gateway.uploads
    assert runs(first) & runs(second) <= runs(other)
