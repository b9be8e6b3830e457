"""Text from a data set, made safe for a terminal."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """A header or a title must not be able to send escape codes, or to start a line."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def aligned(rows: Iterable[Iterable[str]]) -> str:
    """Names on the left and figures on the right, never cut or wrapped."""
    cells = [list(map(printable, row)) for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ([name.ljust(first), *map(str.rjust, rest, widths)] for name, *rest in cells)
    return "\n".join(map("  ".join, lines))
