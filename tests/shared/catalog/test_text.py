# ruff: noqa: RUF001
import unicodedata

import numpy as np
import pandas as pd
import pytest
from rig.web_model import web_model

import dares
from dares.server.learning.learner import Learner
from dares.shared.catalog.features import Encoder
from dares.shared.catalog.schema import Schema
from dares.shared.catalog.text import TOKENIZERS
from dares.shared.protocol.model import Card, Model
from dares.shared.settings import Settings

tokens = TOKENIZERS[2].tokens
NOON = 1_704_110_400
FIELDS = Schema(item={"title": "text"})
# Written for this test. In each language: rain, football, shares.
TITLES = {
    "Chinese": [
        ["北京今天下大雨", "上海明天有大雨", "大雨导致道路积水"],
        ["足球联赛周末开幕", "国家足球队赢得冠军", "青少年爱踢足球"],
        ["股票市场全线上涨", "科技股票价格回落", "投资者抛售银行股票"],
    ],
    "Thai": [
        ["ฝนตกทั้งวัน", "ภาคใต้ฝนตก", "กรุงเทพฝนตกหนัก", "พรุ่งนี้ฝนตกทั่วประเทศ", "ฝนตกทำให้น้ำท่วมถนน"],
        ["ฟุตบอลโลก", "ตั๋วฟุตบอลแพง", "ฟุตบอลไทยชนะเวียดนาม", "นักฟุตบอลย้ายทีม", "ผลฟุตบอลเมื่อคืน"],
        ["ตลาดหุ้นผันผวน", "เปิดตลาดหุ้น", "ตลาดหุ้นปิดบวก", "ต่างชาติขายในตลาดหุ้น", "ตลาดหุ้นเอเชียร่วง"],
    ],
    "Hindi": [
        ["दिल्ली में भारी बारिश", "कल बारिश होगी", "बारिश से सड़कें डूबीं"],
        ["फुटबॉल टीम जीती", "फुटबॉल खिलाड़ी घायल", "नया फुटबॉल मैदान खुला"],
        ["शेयर बाजार चढ़ा", "बैंक शेयर गिरे", "निवेशकों ने शेयर बेचे"],
    ],
}


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("It's a snake_case CAT-5", "it s a snake_case cat 5"),
        ("下大雨，雨", "下 下大 大 大雨 雨 雨"),
        ("iPhone15発売です", "iphone15 発 発売 売 売で です"),
        ("서울에서 비", "서울 울에 에서 비"),
        ("ฝนตก ฝน", "ฝนต นตก ฝน"),
        ("हिन्दी समाचार। தமிழ் செய்தி", "हिन्दी समाचार தமிழ் செய்தி"),
        ("Nike™ — “café”🙂it´s", "nike café it s"),
    ],
)
def test_words(text, wanted):
    assert tokens("text", text) == wanted.split()


@pytest.mark.parametrize("kind", ["text", "tags", "category"])
@pytest.mark.parametrize(
    "spellings",
    [
        ("Việt 한국 が", unicodedata.normalize("NFD", "Việt 한국 が")),
        ("ＡＢＣ１２\u3000ｶﾞｽ", "abc12 ガス"),
        ("İSTANBUL IŞIK", "istanbul ışık"),
        ("ΟΔΟΣ", "οδος", "οδοσ"),
        ("STRASSE", "Stra\xadße", "\ufeff\xa0straße\u2028"),
        ("שָׁלוֹם", "שלום"),
        ("أَخْبَار", "اخبـــار"),
        ("کتاب\u200cهای", "كتابهاي"),
        ("ශ්\u200dරී", "ශ්රී"),
        (7, 7.0, "7"),
        (1e-5, "0.00001"),
    ],
)
def test_spellings_agree(kind, spellings):
    first, *others = (tokens(kind, spelling) for spelling in spellings)
    assert first
    assert others == [first] * len(others)


def test_ascii_has_the_same_words_beside_other_scripts():
    text = "a".join(map(chr, range(128)))
    assert tokens("text", f"{text} é") == [*tokens("text", text), "é"]


def known(value):
    """As much of a value as both languages have."""
    if isinstance(value, str):
        return "".join(one for one in value if unicodedata.category(one) != "Cn")
    return None if isinstance(value, int) and abs(value) > 2**53 else value


@pytest.mark.parametrize("version", TOKENIZERS)
def test_javascript_finds_the_same_tokens(program, version):
    rng = np.random.default_rng(0)
    # Every code point where a script is or may come, between marks that it may be ordered among.
    every = [*range(0x20100), *range(0x2F800, 0x2FB00), *range(0xE0000, 0xE0200), 0x10FFFF]
    parts = [f"A{chr(code)}\u0334\u0301" for code in every]
    cases = [("text", " ".join(parts[at : at + 20])) for at in range(0, len(parts), 20)]
    cases += [("tags", "|".join(map(chr, every[at : at + 99]))) for at in range(0, 0x10000, 99)]
    mixed = [
        *"".join(np.concatenate([*TITLES.values()], axis=None)),
        *"ΣςİIıß |\t\x1c\x85\u200d\u0307한ｶﾞ𠮷\ud800",
    ]
    values = [
        "".join(mixed[at] for at in rng.integers(-reach, 0, rng.integers(200)))
        for reach in [20, len(mixed)] * 300
    ]
    values += [" " * 200 + "a  b_c|D |", *map("a{0}B {0}".format, map(chr, range(128)))]
    values += (rng.normal(size=1000) * 10.0 ** rng.integers(-30, 30, 1000)).tolist()
    values += [None, True, -0.0, 1e-6, 1e-7, 1e21, 2**53 + 1, 10**20, -(10**400), ["A b", 7.0]]
    cases += [(kind, value) for kind in ("text", "tags", "category") for value in values]

    if version == 1:  # it follows the runtime's Unicode, and has whole numbers of any length
        cases = [(kind, known(value)) for kind, value in cases]

    with web_model(program("node")) as js:
        found = js("tokens", cases, version)
    for case, theirs in zip(cases, found, strict=True):
        assert TOKENIZERS[version].tokens(*case) == theirs, ascii(case)


def test_a_stored_model_keeps_its_tokens():
    catalog = [{"item": "a", "title": "北京今天下大雨"}]
    latest = Encoder.fit(FIELDS, catalog)
    for encoder, count in ((latest, 13), (Encoder(**latest.model_dump()), 1)):
        stored = Learner(Learner.start(Settings.of(), FIELDS, catalog).settings, encoder).model()
        card = Model.from_bytes(stored.to_bytes()).card
        assert card.encoder == encoder
        assert card.tokenizer_version == encoder.version
        assert len(card.encoder.items_and_words(catalog)[1].columns) == count
    with pytest.raises(ValueError, match="tokeniser 2, and its card has 1"):
        Card(**dict(card) | {"encoder": latest})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("language", TITLES)
def test_titles_on_one_subject_recommend_each_other(language, seed):
    """Synthetic readers keep to one subject. The last title of each appears after training."""
    titles = np.array(TITLES[language])
    items = pd.DataFrame({"item": titles.ravel(), "name": titles.ravel()})
    items["published"] = ([NOON - 3600] * (titles.shape[1] - 1) + [NOON + 3600]) * 3
    clicks = [(n, title) for n in range(900) for title in np.roll(titles[n % 3, :-1], n // 3)[:2]]
    log = pd.DataFrame(clicks, columns=["user", "item"]).assign(timestamp=NOON + np.arange(1800))
    data = dares.Dataset.from_pandas(log, items)
    assert data.schema.item == {"name": "text"}
    model = dares.Dares(seed=seed, batch_size=8).fit(data)
    model.now = NOON + 7200
    for reader, unread in enumerate(titles[:, -1]):
        assert model.rank(reader, titles[:, -1])[0].item == unread


def test_short_or_repeated_names_without_spaces_stay_categories():
    columns = {"author": ["王小明", "李华", "张伟", "陈静"], "desk": ["国际政治经济新闻"] * 4}
    items = pd.DataFrame({"item": range(4), **columns})
    data = dares.Dataset.from_pandas(pd.DataFrame({"user": [1], "item": [1]}), items)
    assert data.schema.item == dict.fromkeys(columns, "category")
