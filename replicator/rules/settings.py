"""The keys of a target that reshape what it gets: `rename`, `tables`, `mask_key_file` and `shared`."""

import re
from datetime import date
from typing import Annotated, Any, Final, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from appliers.settings import Caseless, ConfigPath, Settings
from replicator.rules.shadows import LONGEST_NAME

LONGEST_CONSTANT: Final = 64  # characters of an added column
_RESERVED_SCHEMA: Final = re.compile(r"mysql|sys|(information|performance)_schema|tungsten_.*", re.IGNORECASE)


def is_reserved(schema: str) -> bool:
    """Whether it is the server's or a service's own. No rule applies there."""
    return bool(_RESERVED_SCHEMA.fullmatch(schema))


def _split(value: object) -> object:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


CommaList: Final = BeforeValidator(_split)  # Tungsten's "a,b" stands for ["a", "b"]


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _unquoted(dotted: str) -> str:
    """Without the backticks that SQL puts around each part."""
    return re.sub(r"(?<![^.])`([^`.]+)`(?![^.])", r"\1", dotted.strip())


def check_pattern(pattern: str) -> str:
    """A pattern that matched nothing by a slip would let through what it was meant to hold back."""
    pattern = _unquoted(pattern)
    if not all(pattern.split(".", 1)):
        raise ValueError('must be "schema" or "schema.table", where * and ? are wildcards')
    if pattern.count(".") > 1:
        raise ValueError(
            'has three parts, and a pattern cannot name a column. Write "schema.table"; for a dot in a name, write ?'
        )
    if "%" in pattern:
        raise ValueError("has a %, which is no wildcard here. Write * for any text, and ? for one character")
    return pattern


def _name(name: str) -> str:
    name = _unquoted(name)
    if not 0 < len(name) <= LONGEST_NAME or "\0" in name or max(name) > "\uffff":
        raise ValueError(f"must be a name of 1 to {LONGEST_NAME} characters")
    return name


def _value(value: object) -> int | str:
    if isinstance(value, float | date):
        return str(value)
    if isinstance(value, int):
        return int(value)
    if not isinstance(value, str):
        raise ValueError("must be text or a number")
    return value


def _constant(value: object) -> int | str:
    constant = _value(value)
    if isinstance(constant, int) and not -(2**63) <= constant < 2**63:
        raise ValueError("must fit a BIGINT")
    if isinstance(constant, str) and (len(constant) > LONGEST_CONSTANT or constant.endswith(" ")):
        raise ValueError(f"must have at most {LONGEST_CONSTANT} characters, and no space at its end")
    return constant


def _by_column(rules: dict[str, Any]) -> dict[str, Any]:
    """Servers compare column names without letter case."""
    folded = {column.lower(): rule for column, rule in rules.items()}
    if len(folded) < len(rules):
        raise ValueError("names a column twice")
    return folded


def _undotted(lines: object, own_keys: frozenset[str] = frozenset()) -> object:
    """TOML reads shop.customer, without quotes, as a table inside a table. That is taken as "shop.customer"."""
    if not isinstance(lines, dict):
        return lines
    flat: dict[str, object] = {}
    for key, value in lines.items():
        nested = isinstance(value, dict) and value and "." not in key and own_keys.isdisjoint(value)
        flat |= {f"{key}.{inner}": each for inner, each in value.items()} if nested else {key: value}
    return {_unquoted(key): value for key, value in flat.items()}


ColumnName = Annotated[str, AfterValidator(_name)]
Mask = Annotated[Literal["hash", "null"], Caseless]
Skip = Annotated[Literal["delete", "truncate", "drop"], Caseless]
_Values = Annotated[tuple[Annotated[int | str, BeforeValidator(_value)], ...], BeforeValidator(_listed)]
_ByColumn = AfterValidator(_by_column)


class TableRules(Settings):
    """One [targets.NAME.tables."PATTERN"]. The source's column names are kept in lower case."""

    ignore_columns: Annotated[tuple[Annotated[ColumnName, AfterValidator(str.lower)], ...], CommaList] = ()
    mask: Annotated[dict[ColumnName, Mask], _ByColumn] = Field(default_factory=dict)
    rename_columns: Annotated[dict[ColumnName, ColumnName], _ByColumn] = Field(default_factory=dict)
    where: Annotated[dict[ColumnName, _Values], _ByColumn] = Field(default_factory=dict)
    add_columns: dict[ColumnName, Annotated[int | str, BeforeValidator(_constant)]] = Field(default_factory=dict)
    skip: Annotated[tuple[Skip, ...], CommaList] = ()

    @property
    def columns(self) -> set[str]:
        """The source's columns that these rules name."""
        return {*self.ignore_columns, *self.mask, *self.rename_columns, *self.where}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if both := sorted({*self.mask, *self.rename_columns}.intersection(self.ignore_columns)):
            raise ValueError(f"ignores column {both[0]}, and masks or renames it too; choose one")
        if empty := [column for column, values in self.where.items() if not values]:
            raise ValueError(f"has no value for {empty[0]} in `where`, so no row would be replicated")
        made = [name.lower() for name in (*self.rename_columns.values(), *self.add_columns)]
        if twice := [name for name in made if made.count(name) > 1]:
            raise ValueError(f"gives two columns the name {twice[0]}")
        return self


class Rules(Settings):
    """All of one target's rules. It is false if there are none."""

    rename: Annotated[dict[str, str], BeforeValidator(_undotted)] = Field(default_factory=dict)
    tables: dict[str, TableRules] = Field(default_factory=dict)
    mask_key_file: ConfigPath | None = None
    shared: bool = False

    def __bool__(self) -> bool:
        return bool(self.rename or self.tables or self.shared)

    @property
    def hashes(self) -> bool:
        return any("hash" in rules.mask.values() for rules in self.tables.values())

    @property
    def hides_columns(self) -> bool:
        return any(rules.mask or rules.ignore_columns for rules in self.tables.values())

    @field_validator("tables", mode="before")
    @classmethod
    def _patterns(cls, tables: object) -> object:
        known = frozenset(TableRules.model_fields)
        tables = _undotted(tables, known)
        for pattern, rules in tables.items() if isinstance(tables, dict) else ():
            try:
                check_pattern(pattern)
            except ValueError as error:
                raise ValueError(f'has "{pattern}", which {error}') from None
            if is_reserved(pattern.partition(".")[0]):
                raise ValueError(f'has "{pattern}", in a schema that the server or a service keeps for itself')
            if isinstance(rules, dict) and (unknown := sorted(rules.keys() - known)):
                keys = ", ".join(TableRules.model_fields)
                raise ValueError(f'has an unknown key {unknown[0]} for "{pattern}". The keys there are {keys}')
        return tables

    @field_validator("rename")
    @classmethod
    def _names(cls, lines: dict[str, str]) -> dict[str, str]:
        lines = {old: _unquoted(new) for old, new in lines.items()}
        for old, new in lines.items():
            line, sides = f'has "{old}" = "{new}"', (old.split("."), new.split("."))
            if len(sides[0]) != len(sides[1]) or len(sides[0]) > 2:
                raise ValueError(f'{line}; write "schema" = "schema", or "schema.table" = "schema.table"')
            if re.search(r"[*?]", old + new):
                raise ValueError(f"{line}; a rename takes no wildcards, so write a line for each name")
            if not all(0 < len(part) <= LONGEST_NAME and max(part) <= "\uffff" for side in sides for part in side):
                raise ValueError(f"{line}; a name has 1 to {LONGEST_NAME} characters")
            if any(is_reserved(side[0]) for side in sides):
                raise ValueError(f"{line}, with a schema that the server or a service keeps for itself")
        return lines

    @model_validator(mode="after")
    def _complete(self) -> Self:
        first: dict[str, str] = {}
        for old, new in self.rename.items():
            if first.setdefault(new.lower(), old) != old and not self.shared:
                raise ValueError(
                    f"renames both {first[new.lower()]} and {old} to {new}. To merge them, set shared = true, and tell "
                    "their rows apart with add_columns"
                )
        if self.hashes and not self.mask_key_file:
            raise ValueError('has a "hash" mask and no mask_key_file. Make one with `thl keygen mask.key`, and name it')
        return self
