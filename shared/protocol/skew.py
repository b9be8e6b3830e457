"""How far another machine's clock is from this one's, and when that is too far."""

from dares.shared.protocol.terms import Terms

LEAST_SKEW = 30  # seconds; less is never held against a clock
MOST_SKEW = 300  # half of what the keyholder allows a device, which takes the server's time
UNITS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def lead(told: float, earliest: float, latest: float) -> float:
    """The least by which a clock is ahead, if it said `told` between these two times of ours."""
    return told - min(max(told, earliest), latest)


def skew_of(whose: str, ahead: float, terms: Terms) -> str | None:
    """In words, if updates would wait or expire because of it. Either clock may be wrong."""
    if abs(ahead) <= min(MOST_SKEW, max(LEAST_SKEW, terms.lifetime / 2)):
        return None
    unit = next(unit for unit, seconds in UNITS.items() if abs(ahead) >= 1.5 * seconds)
    way = "ahead of" if ahead > 0 else "behind"
    amount = f"{abs(ahead) / UNITS[unit]:,.0f} {unit}"
    return f"{whose} clock is {amount} {way} this server's: set the one that is wrong"


def keyholder_skew(ahead: float, terms: Terms) -> str | None:
    return skew_of("the keyholder's", ahead, terms)
