"""Work that outlives a fault logs it once, for as long as it lasts."""

import logging
import re

from dares.shared.errors import DaresError

AMOUNT = re.compile(r"[\d,]+\.\d+")  # such as megabytes queued, which change while a fault lasts


def log_once(
    log: logging.Logger,
    consequence: str,
    error: Exception,
    before: str | None,
    level: int = logging.WARNING,
) -> str:
    """Gives its cause, which is never empty. Pass that as `before` until the task works again."""
    cause = str(error) or type(error).__name__
    if AMOUNT.sub("#", cause) != AMOUNT.sub("#", before or ""):
        unforeseen = None if isinstance(error, DaresError) else error
        log.log(level, "%s: %s", consequence, cause, exc_info=unforeseen)
    return cause
