import json
import re

from harness import ROOT

import dares
from dares.client.options import ClientOptions

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_every_setting_is_listed_with_its_default():
    text = (ROOT / "docs" / "settings.md").read_text()
    listed = dict(re.findall(r"^\| `(\w+)` \| (\S[^|]*?) \|", text, re.MULTILINE))
    listed = {name: json.loads(value) for name, value in listed.items() if value[0] != "|"}
    model = dares.Dares()
    own = {"agent", *type(model.config.options).model_fields}
    assert listed == {name: value for name, value in model.settings().items() if name not in own}


def test_every_client_option_is_listed():
    text = (ROOT / "docs" / "client.md").read_text()
    assert [name for name in ClientOptions.model_fields if f"| `{name}` |" not in text] == []


def test_every_link_leads_somewhere():
    links = [
        (page.name, target)
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
        if not (page.parent / target).exists()
    ]
    assert links == []


def test_every_link_to_a_section_finds_it():
    def sections(page):
        headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}

    links = [
        (page.name, f"{target}#{section}")
        for page in (*PAGES, ROOT / "CHANGELOG.md")
        for target, section in re.findall(r"\]\(([\w./-]*)#([^)]+)\)", page.read_text())
        if section not in sections(page.parent / target if target else page)
    ]
    assert links == []
