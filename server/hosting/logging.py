"""A service's log: JSON lines on standard error, or plain text where a person is watching."""

import json
import logging
import sys
import time
from datetime import UTC, datetime

QUIET_SECONDS = 10.0


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class Unrepeated(logging.Filter):
    """An outage, or a stranger, can cause a line for every request. One in a while is enough."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()
        self._since = time.monotonic()

    def filter(self, record: logging.LogRecord) -> bool:
        if time.monotonic() > self._since + QUIET_SECONDS:
            self._said, self._since = set(), time.monotonic()
        new = (message := record.getMessage()) not in self._said
        self._said.add(message)
        return new


def log_as_service() -> None:
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(text if sys.stderr.isatty() else JsonLines())
    handler.addFilter(Unrepeated())
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
