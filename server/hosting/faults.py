"""A background task outlives any fault, and logs it once for as long as it lasts."""

import logging

from dares.shared.errors import DaresError


def log_once(
    log: logging.Logger,
    consequence: str,
    error: Exception,
    before: str | None,
    level: int = logging.WARNING,
) -> str:
    """Gives its cause, which is never empty. Pass that as `before` until the task works again."""
    cause = str(error) or type(error).__name__
    if cause != before:
        unforeseen = None if isinstance(error, DaresError) else error
        log.log(level, "%s: %s", consequence, cause, exc_info=unforeseen)
    return cause
