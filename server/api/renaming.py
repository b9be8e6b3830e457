"""Short names for JavaScript's variables, which take a tenth off its compressed size.

Nothing else is rewritten, so a test can show that the program is the same. Properties, methods,
declared and top-level functions keep their names, so a stack trace can still be read.
"""

from collections.abc import Iterator, Mapping
from string import ascii_lowercase

import tree_sitter_javascript
from tree_sitter import Language, Node, Parser

JAVASCRIPT = Language(tree_sitter_javascript.language())
SHORTHANDS = {"shorthand_property_identifier", "shorthand_property_identifier_pattern"}
VARIABLES = {"identifier", *SHORTHANDS}
# The field in which a scope names its own variables. A block has declarations instead.
SCOPES = {
    "arrow_function": "parameters",
    "catch_clause": "parameter",
    "for_in_statement": "left",
    "for_statement": "initializer",
    "function_declaration": "parameters",
    "generator_function_declaration": "parameters",
    "method_definition": "parameters",
}
# The field of a pattern that has its names, beside a key or a default.
PATTERNS = {
    "assignment_pattern": "left",
    "object_assignment_pattern": "left",
    "pair_pattern": "value",
    "variable_declarator": "name",
}
LISTS = {
    "array_pattern",
    "formal_parameters",
    "lexical_declaration",
    "object_pattern",
    "rest_pattern",
}


def renamed(code: str, names: Mapping[str, str]) -> str:
    """With these `names` for top-level variables, and a, b, c and so on for the local ones."""
    text, pieces, end = code.encode(), [], 0

    def visit(node: Node, short: Mapping[str, str], n_outer: int) -> None:
        nonlocal end
        if (kind := node.type) in VARIABLES:
            name = _name(node)
            key = f"{name}:" if kind in SHORTHANDS and name in short else ""
            pieces.append(text[end : node.start_byte].decode() + key + short.get(name, name))
            end = node.end_byte
            return
        if declared := _declared(node):
            short = {**short, **{own: _local(n) for n, own in enumerate(declared, n_outer)}}
        for child in node.named_children:
            visit(child, short, n_outer + len(declared))

    visit(Parser(JAVASCRIPT).parse(text).root_node, names, 0)
    return "".join(pieces) + text[end:].decode()


def _declared(node: Node) -> list[str]:
    """A name that this misses is only left longer."""
    if node.type == "statement_block":
        found = [own for own in node.named_children if own.type == "lexical_declaration"]
    elif node.type not in SCOPES:
        return []
    elif node.type == "for_in_statement" and not node.child_by_field_name("kind"):
        return []  # it assigns to a variable from outside
    else:
        found = node.children_by_field_name(SCOPES[node.type])
    return [name for own in found for name in _bound(own)]


def _bound(pattern: Node) -> Iterator[str]:
    if pattern.type in VARIABLES:
        yield _name(pattern)
    elif pattern.type in PATTERNS:
        yield from _bound(*pattern.children_by_field_name(PATTERNS[pattern.type]))
    elif pattern.type in LISTS:
        for part in pattern.named_children:
            yield from _bound(part)


def _name(variable: Node) -> str:
    return (variable.text or b"").decode()


def _local(number: int) -> str:
    lap, letter = divmod(number, len(ascii_lowercase))
    return f"{ascii_lowercase[letter]}{lap or ''}"
