"""Follows docs/web.md as it is written, on other ports and with a feed of its own."""

import json
import re

from cli.conftest import shell
from harness import ROOT, eventually, free_port
from playwright.sync_api import expect
from rig.feeds import Site, rss
from rig.publisher import POLICY, reader

__all__ = ["reader", "shell"]

PAGE = (ROOT / "docs" / "web.md").read_text()


def test_from_a_feed_to_a_list(shell, reader, program):
    program("curl")
    with Site() as site:
        site.pages["/feed.xml"] = rss(range(20)).replace("/7?", "/rain?")
        ports = {port: str(free_port()) for port in ("8000", "8001", "8080")}
        text = re.sub("|".join(ports), lambda port: ports[port[0]], PAGE)
        text = text.replace("https://news.example/feed.xml", site.url + "/feed.xml")
        *steps, status = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
        for code in steps:
            if code.endswith("&\n"):
                assert "erv" in shell.start("exec " + code[:-2]).stdout.readline()
            else:
                shell.run(code)

        page = reader.open(re.findall(r"Open `(.*?)`", text)[0])
        expect(page.get_by_role("link", name="Story")).to_have_count(5)
        assert (reader.stored(), json.loads(shell.run(status))["accepted"]) == ([], 0)
        page.get_by_role("button", name=re.findall(r"Choose \*\*(.*?)\*\*", text)[0]).click()
        assert reader.sent()[0]["state"] == "queued"
        assert eventually(reader.read) == ["https://news.example/rain"]
        assert json.loads(shell.run(status))["queued"] == 1
        assert [line for line in reader.console if "dares" in line] == []


def test_the_policy_that_it_gives_is_the_one_that_is_tested():
    (policy,) = re.findall(r"^script-src .*", PAGE, re.MULTILINE)
    assert policy in POLICY.format("https://recs.example")
