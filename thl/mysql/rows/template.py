"""SQL with holes for a row's values, and the Python expression that fills them with one `%`."""

from typing import Final, NamedTuple, TypeAlias

from thl.mysql.rows import types as t

_WHOLE_NUMBERS: Final = frozenset({*t.INTEGER_BYTES, t.YEAR, t.BIT, t.ENUM, t.SET})  # a label can be ambiguous


class Hole(NamedTuple):
    expression: str  # Python, over the variables of `thl.mysql.rows.row_reader`
    conversion: bytes = b"%b"
    # For `thl.mysql.rows.filler`, which can fill these without Python: the variable whose plain literal this is, the
    # side whose whole image it is, or "changed" for the image of the old values that changed.
    shows: str = ""
    branches: "tuple[Template, bytes] | None" = None  # what it is for a value of that variable, and for NULL


Template: TypeAlias = list[bytes | Hole]


def plain_literal(code: int, variable: str) -> Template | None:
    """The literal of a value that is not NULL, if its type is one whose text needs no escapes and no call."""
    if code in _WHOLE_NUMBERS:
        return [Hole(variable, b"%d", variable)]
    if code == t.NEWDECIMAL:
        return [Hole(f"{variable}.encode()", shows=variable)]
    if code in t.TEMPORALS:
        return [b"'", Hole(f"{variable}.encode()", shows=variable), b"'"]
    return None


def joined(separator: bytes, templates: list[Template]) -> Template:
    return [part for template in templates for part in (separator, *template)][1:]


class Scope:
    """What expressions refer to. SQL text stays in here, so no name from a server ever becomes Python source."""

    def __init__(self) -> None:
        self.names: dict[str, object] = {}

    def name(self, value: object) -> str:
        name = f"given{len(self.names)}"
        self.names[name] = value
        return name

    def call(self, function: object, *variables: str) -> Hole:
        return Hole(f"{self.name(function)}({', '.join(variables)})")

    def expression(self, template: Template) -> str:
        if len(template) == 1 and isinstance(only := template[0], Hole) and only.conversion == b"%b":
            return only.expression
        form = b"".join(part.conversion if isinstance(part, Hole) else part.replace(b"%", b"%%") for part in template)
        values = "".join(f"{part.expression}, " for part in template if isinstance(part, Hole))
        return f"{self.name(form)} % ({values})"

    def unless_null(self, variable: str, template: Template, if_null: bytes) -> Template:
        expression = f"({self.name(if_null)} if {variable} is None else {self.expression(template)})"
        return [Hole(expression, shows=variable, branches=(template, if_null))]
