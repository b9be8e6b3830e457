"""A news reader for the terminal. Its history stays in reader.db; only masked gradients leave.

Start `dares up`, paste the `export` lines that it prints into another terminal, and run this there.
"""

import contextlib
import os

import dares

HELP = "number: read   Enter: more   forget: erase my data   q: quit"


def printable(text):
    """Titles come from the catalogue, so they must not be able to steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def sync(client):
    try:
        report = client.sync()
    except dares.DaresError as error:
        print(f"(offline: {error})")
    else:
        print(f"(model {report.version}; updates sent: {report.sent})")


def read(client):
    skipped = []
    while True:
        shown = client.recommend(n=5, exclude=skipped)
        if shown.fallback:
            print(f"({shown.fallback.reason}: showing {shown.fallback.ranking})")
        for number, article in enumerate(shown, 1):
            print(f"{number}. {printable(article.title)}")
        answer = input(f"{HELP}\n> ").strip()
        if answer == "q":
            return
        if answer == "forget":
            client.erase()
        elif answer.isdecimal() and 1 <= int(answer) <= len(shown):
            article = shown[int(answer) - 1]
            client.record(article.item)
            print(f"Opening {printable(article.link or article.item)}")
            sync(client)
        else:
            skipped.extend(shown)


def main():
    # The join key and the keyholder's public key come from DARES_JOIN_KEY and DARES_KEYHOLDER_KEY.
    # A real application ships with both.
    server = os.environ.get("DARES_SERVER", "http://127.0.0.1:8000")
    with dares.Client(server, store="reader.db") as client:
        sync(client)
        with contextlib.suppress(EOFError, KeyboardInterrupt):
            read(client)
        client.end_visit()
        sync(client)


if __name__ == "__main__":
    main()
