"""The history as JSON, for the HTTP API and the command line."""

from collections.abc import Mapping
from typing import Any

from replicator.schema.definition import PRIMARY, Definition, Unknown
from replicator.schema.matching import logged_fields
from replicator.schema.schemas import Schemas
from thl.sql import Name


def definition(name: Name, table: Definition) -> dict[str, Any]:
    keys = _keys(table)
    columns = [
        {
            "name": field.name,
            "type": field.sql_type,
            "inner_type": field.type,
            "key": keys.get(field.name.lower(), ""),
            "charset": field.charset or "",
            "unsigned": bool(field.unsigned),
            "nullable": field.nullable,
        }
        for field in logged_fields(table)
    ]
    return {"database": name.schema, "name": name.name, "charset": table.charset or "", "columns": columns}


def _keys(table: Definition) -> dict[str, str]:
    """As in SHOW COLUMNS: the strongest kind of index that each column leads."""
    secondary = table.indexes if table.indexes_known else ()
    keys = {index.columns[0]: "MUL" for index in secondary}
    keys |= {index.columns[0]: "UNI" for index in secondary if index.unique and len(index.columns) == 1}
    return keys | {column: "PRI" for index in table.indexes if index.name == PRIMARY for column in index.columns}


def failures(schemas: Schemas, mismatches: Mapping[Name, str]) -> list[dict[str, Any]]:
    """Oldest first. `seqno` is None where no statement is to blame, and `resolved` once the table is known or gone."""

    def failure(name: Name, seqno: int | None, unknown: Unknown, resolved: bool) -> dict[str, Any]:
        place = {"db": name.schema, "table": name.name, "seqno": seqno}
        return {**place, "statement": unknown.sql, "reason": unknown.reason, "resolved": resolved}

    found = [
        failure(name, seqno if unknown.sql else None, unknown, not isinstance(schemas.table(name), Unknown))
        for name, seqno, unknown in schemas.losses()
    ]
    return found + [failure(name, None, Unknown(difference), False) for name, difference in mismatches.items()]
