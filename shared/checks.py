"""The check of a count that a caller passes."""

from numbers import Integral

from dares.shared.errors import SettingsError


def at_least(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise SettingsError(f"{name} must be a whole number, at least {least}, not {value!r}")
    return int(value)
