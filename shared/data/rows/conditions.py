"""Parse `rating >= 4, device == 'phone'` into comparisons. Nothing is ever evaluated as code."""

import re
from dataclasses import dataclass

from dares.shared.errors import DataError

_VALUE = r"""'[^']*'|"[^"]*"|[^\s,'"()\[\]<>=!;]+"""
_CLAUSE = re.compile(
    rf"""\s*(?P<column>`[^`]+`|[^\s<>=!`,]+)\s*
    (?:(?P<operator><=|>=|==|!=|<|>|=)\s*(?P<value>{_VALUE})
      |\s(?P<member>in|not\ in)\s*[(\[]\s*(?P<values>(?:(?:{_VALUE})\s*,\s*)*(?:{_VALUE})?)\s*[)\]]
    )\s*(?:,|\band\b|$)""",
    re.VERBOSE | re.IGNORECASE,
)
_OPERATORS = {"=": "in", "==": "in", "!=": "not in"}


@dataclass(frozen=True)
class Condition:
    """`operator` is `in`, `not in`, or one of < <= > >= with a single value."""

    column: str
    operator: str
    values: tuple[str, ...]


def parse(condition: str) -> list[Condition]:
    comparisons = []
    position = 0
    while condition[position:].strip():
        clause = _CLAUSE.match(condition, position)
        if clause is None:
            raise DataError(
                f"cannot read the condition at {condition[position:].strip()[:60]!r}; write "
                "comparisons such as \"rating >= 4, item in ('a', 'b')\""
            )
        operator = (clause["member"] or clause["operator"]).lower()
        values = re.findall(_VALUE, clause["value"] or clause["values"])
        unquoted = tuple(value[1:-1] if value[0] in "'\"" else value for value in values)
        comparisons.append(
            Condition(clause["column"].strip("`"), _OPERATORS.get(operator, operator), unquoted)
        )
        position = clause.end()
    return comparisons
