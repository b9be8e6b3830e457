"""Words in any script, by ranges of code points, so that every language finds the same ones.

Nothing here asks the runtime what a letter or a space is, since that depends on the language and
on its version of Unicode. Stored models rely on these tables: changing one is a new tokeniser.
"""

import re
import unicodedata
from collections.abc import Iterator

# Normalised and put in lower case, where Unicode 14 to 17 agree on how. The gaps are blocks that
# still gain such characters, and three signs that would cling to a word: the acute accent, SM, TM.
FOLDED = (
    r"\x00-\xb3\xb5-\u086f\u0900-\u1aaf\u1b00-\u1c7f\u1c90-\u211f\u2121\u2123-\ua7bf\ua800-\ud7ff"
    r"\uf900-\uffef\U0001d400-\U0001d7ff\U0001e900-\U0001e94b\U0002f800-\U0002fa1d"
)
# What writers put in or leave out at will.
DROPPED = (
    r"\xad\u034f\u061c\u180b-\u180f\u200c-\u200f\u202a-\u202e\u2060-\u2069\ufeff"  # invisible
    r"\ufe00-\ufe0f\U000e0100-\U000e01ef\ud800-\udfff"  # choices of glyph; halves of characters
    r"\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7"  # Hebrew points
    r"\u0610-\u061a\u0640\u064b-\u065f\u0670"  # Arabic vowel marks, and the stretching stroke
)
RESPELLED = {
    "i\u0307": "i",  # Turkish dotted I in lower case
    "\u0131": "i",  # and the dotless one, whose capital is I
    "\xdf": "ss",
    "\u03c2": "\u03c3",  # final sigma
    "\u06a9": "\u0643",  # Persian kaf and yeh, which are often typed as the Arabic ones
    "\u06cc": "\u064a",
    **dict.fromkeys("\u0622\u0623\u0625", "\u0627"),  # alef, whose hamza is often left out
}
SPACES = "".join(map(chr, range(0x21))) + "\x85\u1680\u2028\u2029"  # folding makes the rest U+20

HAN = r"\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
# With kana, Bopomofo and Yi.
UNSPACED_SYLLABLES = HAN + r"\u3041-\u309f\u30a1-\u30fa\u30fc-\u312f\u31f0-\u31ff\ua000-\ua48f"
HANGUL = r"\uac00-\ud7a3"  # it has spaces, but a word's particles are written on to it
UNSPACED_LETTERS = (
    r"\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ecf\u0edc-\u0edf"  # Thai, Lao
    r"\u1000-\u103f\u104c-\u109f\u1780-\u17d3"  # Myanmar, Khmer
    r"\u1950-\u19cf\u1a20-\u1a7f\u1b00-\u1b4c\ua980-\ua9c0"  # Tai scripts, Balinese, Javanese
)
# Spaces, punctuation and symbols. Any other character, marks included, is part of a word.
SEPARATORS = (
    r"\x00-\x2f\x3a-\x40\x5b-\x5e\x60\x7b-\xbf\xd7\xf7"
    r"\u055a-\u055f\u0589\u058a\u05be\u05c0\u05c3\u05c6\u05f3\u05f4"  # Armenian, Hebrew
    r"\u0600-\u060f\u061b-\u061f\u066a-\u066d\u06d4\u0700-\u070d"  # Arabic, Syriac
    r"\u0964\u0965\u0970\u0df4\u0e3f\u0e4f\u0e5a\u0e5b\u0f01-\u0f17\u0f3a-\u0f3d"  # Indic, Tibetan
    r"\u104a\u104b\u10fb\u1360-\u1368\u166e\u1680\u17d4-\u17db\u1800-\u180a"  # Myanmar to Mongolian
    r"\u1b5a-\u1b60\ua9c1-\ua9cf\u2000-\u2bff\u2e00-\u3004\u3008-\u3020\u3030\u303d-\u303f"
    r"\u30a0\u30fb\u3200-\u33ff\ue000-\uf8ff\ufd3e\ufd3f\ufe10-\ufe6f\ufff0-\uffff"
    r"\U0001f000-\U0001fbff\U000e0000-\U0010ffff"  # emoji; tags and private use
)

_FOLDED = re.compile(f"[{FOLDED}]+")
_REWRITTEN = re.compile("|".join([f"[{DROPPED}]", *RESPELLED]))
_HAN = re.compile(f"[{HAN}]")
_SYLLABLES = UNSPACED_SYLLABLES + HANGUL
_RUN = re.compile(
    f"([{_SYLLABLES}]+)|([{UNSPACED_LETTERS}]+)|[^{_SYLLABLES}{UNSPACED_LETTERS}{SEPARATORS}]+"
)
_ASCII_WORD = re.compile(r"\w+", re.ASCII)


def folded(text: str) -> str:
    """One spelling for all the cases, widths and compositions of a text."""
    if text.isascii():
        return text.lower()
    text = _FOLDED.sub(lambda run: unicodedata.normalize("NFKC", run[0]).lower(), text)
    return _REWRITTEN.sub(lambda found: RESPELLED.get(found[0], ""), text)


def words(text: str) -> list[str]:
    """Those of a folded text. Where no space parts them, overlapping pieces stand in for them."""
    return _ASCII_WORD.findall(text) if text.isascii() else list(_words(text))


def _words(text: str) -> Iterator[str]:
    for found in _RUN.finditer(text):
        run, syllables, letters = found.group(0, 1, 2)
        if syllables and len(run) > 1:
            for at, character in enumerate(run):
                if _HAN.match(character):  # it means something by itself
                    yield character
                if at + 1 < len(run):
                    yield run[at : at + 2]
        elif letters and len(run) > 3:
            yield from (run[at : at + 3] for at in range(len(run) - 2))
        else:
            yield run
