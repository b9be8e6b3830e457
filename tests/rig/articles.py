"""Synthetic articles whose text compresses about as badly as real headlines do."""

import base64

import numpy as np

LETTERS, FREQUENCIES = "etaoinshrdlcumwfgypbvk", np.linspace(12, 1, 22)
GAP = 86_400 / 1500  # seconds between articles


class Newsroom:
    def __init__(self, seed=0, *, body=0, embedding=False):
        """`body` is a number of characters."""
        self._rng, self._body, self._embedding = np.random.default_rng(seed), body, embedding
        letters = self._rng.choice(list(LETTERS), (30_000, 10), p=FREQUENCIES / FREQUENCIES.sum())
        lengths = np.log2(4 + np.arange(len(letters))) * 0.5 + self._rng.random(len(letters)) * 2
        self._words = ["".join(row[: int(n)]) for row, n in zip(letters, lengths, strict=True)]
        self._count = 0

    def text(self, characters):
        ranks = len(self._words) ** self._rng.random(characters // 3)  # Zipf's law
        words = " ".join(self._words[int(rank)] for rank in ranks)
        return words[: words.rfind(" ", 0, characters + 4)].capitalize()

    def article(self, published):
        self._count += 1
        item, title = str(100_000 + self._count * 7919 % 900_000), self.text(65)
        link = f"https://news.example.com/{item}/{title.lower().replace(' ', '-')}"
        record = {"item": item, "title": title, "link": link, "published": float(int(published))}
        if self._body:
            record["body"] = self.text(self._body)
        if self._embedding:
            record["embedding"] = base64.b64encode(self._rng.bytes(32)).decode()
        return record

    def until(self, now, count):
        """At 1,500 a day."""
        return [self.article(now - GAP * n) for n in reversed(range(count))]
