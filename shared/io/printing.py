"""Text from a data set, made safe for a terminal."""


def printable(text: str) -> str:
    """A header or a title must not be able to send escape codes, or to start a line."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
