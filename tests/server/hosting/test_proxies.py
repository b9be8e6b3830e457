"""Whose X-Forwarded-For is believed."""

import socket
from contextlib import ExitStack

import httpx
import pytest
from fastapi import Request
from harness import Hosted, eventually

from dares.server.hosting import proxies
from dares.server.hosting.application import new_app
from dares.shared.errors import SettingsError

DEVICE = "192.0.2.7"


@pytest.fixture
def behind():
    """Starts a service, and gives a function that says whether it believes this machine."""
    app = new_app("test")

    @app.get("/")
    def sender(request: Request):
        return request.client.host

    with ExitStack() as stack:
        http = httpx.Client(trust_env=False, headers={"X-Forwarded-For": DEVICE}, timeout=60)
        stack.enter_context(http)

        def start(*given):
            stack.callback((host := Hosted(app, proxies=given)).stop)
            return lambda: http.get(host.url).json() == DEVICE

        yield start


@pytest.mark.parametrize("given", ["127.0.0.1", "127.0.0.9/8", "10.0.0.1, localhost", "*"])
def test_a_proxy_is_known_by_address_network_or_name(behind, given):
    eventually(behind(given))


def test_a_name_is_followed_as_it_appears_moves_and_goes(behind, monkeypatch, caplog):
    addresses, look_up = {}, socket.getaddrinfo

    def resolver(host, *arguments, **options):
        if host == "front_1" and host not in addresses:
            raise socket.gaierror
        return look_up(addresses.get(host, host), *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    monkeypatch.setattr(proxies, "LOOKUP_SECONDS", 0.02)
    believes = behind("front_1")
    eventually(lambda: "front_1 has no address" in caplog.text)
    assert not believes()
    for address in ("127.0.0.1", "127.0.0.2", "127.0.0.1"):
        addresses["front_1"] = address
        eventually(lambda address=address: believes() == (address == "127.0.0.1"))
    addresses.clear()
    eventually(lambda: not believes())


@pytest.mark.parametrize("given", ["http://nginx", "nginx:80", "10.0.0.256", "10.0.0.0/33", "10.*"])
def test_what_could_never_match_is_refused(given):
    with pytest.raises(SettingsError, match="--trusted-proxy takes an address"):
        proxies.TrustedProxies(None, [given])
