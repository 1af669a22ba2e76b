"""Gives the schemas, tables and columns in a statement their names on the target, or says why it cannot."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Final

from replicator.rules.plans import Plans, TablePlan
from replicator.rules.references import PROGRAMS, Reference, References, Role
from thl.errors import ReplicatorError
from thl.events import Statement
from thl.mysql.charsets.text import client_charset
from thl.mysql.sql import Kind, Name, Summary
from thl.mysql.sql.editing import Edit, Words, rewritten
from thl.mysql.sql.quoting import quote
from thl.mysql.sql.stored_code import StoredCode

HAS_TARGET_NAMES: Final = "##target_names"  # an option of a statement that an earlier step wrote for the target
_RUNS_TEXT: Final = frozenset({"PREPARE", "EXECUTE"})
_OF_CONSTRAINTS: Final = frozenset({"CONSTRAINT", "KEY", "CHECK", "EXISTS"})
_VALUE_ENDS: Final = (Kind.QUOTED, Kind.STRING, Kind.NUMBER)


def unsafe(why: str) -> ReplicatorError:
    return ReplicatorError(
        f"A statement cannot be rewritten for the target's rules: {why}. Make the change on the target by hand, and "
        "skip this transaction."
    )


def written(statement: Statement, *names: str) -> bytes:
    """A dotted name, in quotes and in the statement's character set."""
    text, charset = quote(*names), client_charset(statement)
    if text.isascii() or charset.startswith("utf8"):
        return text.encode()
    raise unsafe(f"it is in character set {charset}, and the name {text} is not ASCII")


def generated_name(name: str, plan: TablePlan) -> str:
    """A constraint's name on the target. Those that a server makes up start with the table's name."""
    made_up = re.fullmatch(rf"(_*){re.escape(plan.original.name)}(_(?:ibfk|chk)_\d+)", name)
    if not made_up or plan.source.name == plan.target.name:
        return name
    table = plan.target.name
    if plan.shadow:
        table = table.removeprefix(plan.shadow.prefix).removesuffix(plan.shadow.suffix)
    return made_up[1] + table + made_up[2]


def may_be_renamed(statement: Statement, plans: Plans) -> bool:
    """False only if no name in the text of a statement that changes rows needs an edit. It spares lexing a long one."""
    names = [line.rpartition(".")[2].lower() for line in plans.rules.rename]
    if not all(re.fullmatch(r"[\w$]+", name, re.ASCII) for name in names):
        return True
    text = statement.sql.lower()
    return any(name.encode() in text for name in [*names, "database", "schema"])


class Renaming:
    """The edits for one statement. `code` is the source's stored code just before it.

    The columns of a table's own DDL are not its job: see `table_ddl`.
    """

    def __init__(self, statement: Statement, summary: Summary, plans: Plans, code: StoredCode) -> None:
        self._statement, self._summary, self._plans, self._code = statement, summary, plans, code
        self._words = Words(statement)
        self._references = References(self._words)
        self._subject = next((each for each in self._references.all if each.role is not Role.COLUMN), None)
        # Where names without a schema are looked up, here and on the target. For stored code that is its own schema.
        is_program = summary.kind in PROGRAMS and summary.is_ddl and summary.objects
        self._home = summary.objects[0].schema if is_program else statement.schema
        self._trigger_table = self._table_of_trigger()
        self._new_home = self._trigger_table.target.schema if self._trigger_table else plans.schema(self._home)
        self._tables: defaultdict[int, list[Reference]] = defaultdict(list)  # by statement
        for each in self._references.all:
            if each.role is Role.TABLE and not self._is_derived(each):
                self._tables[each.statement].append(each)

    def result(self) -> Statement:
        if HAS_TARGET_NAMES in self._statement.options:
            return self._statement._replace(schema="")
        self._refuse_computed_names()
        edits = [edit for each in self._references.all for edit in self._edits(each)]
        edits += self._schema_values()
        return rewritten(self._statement, edits)._replace(schema=self._plans.schema(self._statement.schema))

    def ignored_column(self) -> str | None:
        """A column that it uses and the target lacks, if there is one."""
        for each in self._references.all:
            plan = self._owner(each) if each.role is Role.COLUMN and not self._is_alias(each) else None
            if plan and each.parts[-1].lower() in plan.ignored:
                return f"{plan.source}.{each.parts[-1]}"
        return None

    def _table_of_trigger(self) -> TablePlan | None:
        summary = self._summary
        if summary.kind != "TRIGGER" or not summary.objects:
            return None
        tables = [each.fired_by.table for each in self._code.codes if each.fired_by and each.name == summary.objects[0]]
        table = next(iter([*summary.objects[1:], *tables]), None)
        return table and self._plans.of(table)

    def _edits(self, reference: Reference) -> Iterator[Edit]:
        role, parts, plans = reference.role, reference.parts, self._plans
        if role is Role.GRANTED and parts[-1] == "*":
            schema = re.sub(r"\\(.)", r"\1", parts[0])
            if plans.schema(schema) != schema:
                new = plans.schema(schema)
                yield self._edit(reference, 0, 1, re.sub("([_%])", r"\\\1", new) if schema != parts[0] else new)
        elif role is Role.SCHEMA or (role is Role.ROUTINE and len(parts) > 1):
            new = self._new_home if self._trigger_table and reference is self._subject else plans.schema(parts[0])
            if new != parts[0]:
                yield self._edit(reference, 0, 1, new)
        elif role is Role.ROUTINE:
            session = plans.schema(self._statement.schema) if reference is self._subject else self._new_home
            meant = self._new_home if reference is self._subject else plans.schema(self._home)
            if session != meant:
                yield self._edit(reference, 0, 1, meant, parts[0])
        elif role is Role.DELETED and len([part for part in parts if part != "*"]) == 1:
            yield from self._qualifier(reference)
        elif role is Role.COLUMN:
            yield from self._dotted(reference)
            yield from self._column(reference)
        elif not self._is_derived(reference):
            yield from self._table(reference)
        elif self._plan(reference).target.name != parts[0]:
            raise unsafe(f"it gives a subquery the name of table {parts[0]}, which is renamed")

    def _edit(self, reference: Reference, first: int, count: int, *names: str) -> Edit:
        """Puts a dotted name in place of `count` parts of a reference."""
        tokens, start = self._words.tokens, reference.span.start + 2 * first
        return Edit(tokens[start].start, tokens[start + 2 * count - 2].end, written(self._statement, *names))

    def _plan(self, reference: Reference) -> TablePlan:
        parts = [part for part in reference.parts if part != "*"]
        home = self._home
        if reference.role is Role.PARENT and self._tables[reference.statement]:
            home = self._plan(self._tables[reference.statement][0]).source.schema
        return self._plans.of(Name(parts[0], parts[1]) if len(parts) > 1 else Name(home, parts[0]))

    def _is_derived(self, reference: Reference) -> bool:
        return len(reference.parts) == 1 and (reference.statement, reference.parts[0]) in self._references.derived

    def _table(self, reference: Reference) -> Iterator[Edit]:
        plan, count = self._plan(reference), min(2, len([part for part in reference.parts if part != "*"]))
        home = self._new_home
        if reference.role is Role.PARENT and self._tables[reference.statement]:
            home = self._plan(self._tables[reference.statement][0]).target.schema
        elif self._trigger_table and self._words.at(reference.span.start - 1, "ON"):
            home = self._plans.schema(self._statement.schema) if plan.target != plan.source else home
        if count == 1 and plan.target.schema == home:
            if plan.target.name != plan.source.name:
                yield self._edit(reference, 0, 1, plan.target.name)
        elif count == 1 or plan.target != plan.source:
            yield self._edit(reference, 0, count, *plan.target)

    def _dotted(self, reference: Reference) -> Iterator[Edit]:
        """The edits before a column's own name. A word that is no column may name a function or a constraint."""
        parts, words, start = reference.parts, self._words, reference.span.start
        if len(parts) > 2:
            yield from self._table(reference)
        elif len(parts) == 2 and words.at(start - 2, "TYPE", "OF"):
            yield from self._table(reference._replace(parts=parts[:1]))
        elif len(parts) == 2:
            yield from self._qualifier(reference)
        elif words.at(start + 1, "(") and self._new_home != self._plans.schema(self._home):
            if any(code.name == (self._home, parts[0]) and code.kind == "FUNCTION" for code in self._code.codes):
                yield self._edit(reference, 0, 1, self._plans.schema(self._home), parts[0])
        elif self._summary.kind == "TABLE" and self._summary.objects and words.keywords[start - 1] in _OF_CONSTRAINTS:
            new = generated_name(parts[0], self._plans.of(self._summary.objects[0]))
            yield from [self._edit(reference, 0, 1, new)] if new != parts[0] else ()

    def _qualifier(self, reference: Reference) -> Iterator[Edit]:
        """The `t` of `t.column` follows its table, unless it is an alias."""
        word, tables = reference.parts[0], self._tables[reference.statement]
        meant = [table for table in tables if (table.alias or table.parts[-1]) == word]
        names = {table.alias or self._plan(table).target.name for table in meant}
        is_subquery = (reference.statement, word) in self._references.derived
        if not (meant or is_subquery) and self._plans.schema(word) != word:
            raise unsafe(f"it is not clear whether {word}.{reference.parts[-1]} is in the renamed schema {word}")
        if names - {word}:
            others = {table.alias or self._plan(table).target.name for table in tables if table not in meant}
            if len(names) > 1 or names & others:
                raise unsafe(f"{word} would name two tables in it")
            yield self._edit(reference, 0, 1, *names)

    def _owner(self, column: Reference) -> TablePlan | None:
        """The table of a column, if it has a rule for it and the statement leaves no doubt.

        A column without a table belongs to any table of its own query that has it, or it would be ambiguous.
        """
        *qualifiers, name = column.parts
        tables = self._tables[column.statement]
        if len(qualifiers) > 1:
            plans = [self._plan(column)]
        elif qualifiers and self._trigger_table and qualifiers[0].upper() in ("NEW", "OLD"):
            plans = [self._trigger_table]
        elif qualifiers:
            named = [table for table in tables if (table.alias or table.parts[-1]) == qualifiers[0]]
            plans = [self._plan(table) for table in [each for each in named if each.query == column.query] or named]
        else:
            plans = [self._plan(table) for table in tables if table.query == column.query != 0]
        return next((plan for plan in plans if name.lower() in (*plan.ignored, *plan.renamed)), None)

    def _is_alias(self, reference: Reference) -> bool:
        """Or another word that stands where no column can."""
        words, start = self._words, reference.span.start
        if len(reference.parts) > 1:
            return False
        before = words.tokens[start - 1]
        follows_a_value = before.kind in _VALUE_ENDS or before.keyword in (")", "AS")
        return follows_a_value or (words.at(start + 1, "(") and words.tokens[start].kind is Kind.WORD)

    def _column(self, column: Reference) -> Iterator[Edit]:
        if self._summary.kind not in ("VIEW", *PROGRAMS) or self._is_alias(column):
            return
        name, plan = column.parts[-1], self._owner(column)
        if len(column.parts) == 1 and not plan:
            queried = (self._plan(table) for table in self._tables[column.statement] if table.query)
            if column.query and (other := next((each for each in queried if name.lower() in each.renamed), None)):
                raise unsafe(f"it is not clear whether {name} is the renamed column of {other.source}")
        if not plan or (new := plan.column(name)) in (None, name):
            return
        assert new
        names = [new] if len(column.parts) > 1 else self._unqualified(column, plan, new)
        edit = self._edit(column, len(column.parts) - 1, 1, *names)
        keywords = [*self._words.keywords, ";"]
        is_selected = keywords[column.query] == "SELECT" and self._words.depths[column.query] == self._depth(column)
        alone = keywords[column.span.start - 1] in ("SELECT", "DISTINCT", "ALL", ",")
        in_list = "FROM" not in keywords[column.query : column.span.start]
        if is_selected and alone and in_list and keywords[column.span.stop] in (",", "FROM"):
            edit = edit._replace(text=edit.text + b" AS " + written(self._statement, name))  # for what reads it
        yield edit

    def _depth(self, reference: Reference) -> int:
        return self._words.depths[reference.span.start]

    def _unqualified(self, column: Reference, plan: TablePlan, new: str) -> list[str]:
        """How to write a renamed column that stood without its table."""
        name, words = column.parts[0].lower(), self._words
        bare = [each for each in self._references.all if each.role is Role.COLUMN and len(each.parts) == 1]
        for each in bare:
            word = each.parts[0].lower()
            is_alias = (
                each.statement == column.statement and self._is_alias(each) and each.span.start < column.span.start
            )
            if word in (name, new.lower()) and (is_alias or self._is_declared(each)):
                raise unsafe(f"{word} is both a column of {plan.source} and an alias or variable in it")
        tables = [table for table in self._tables[column.statement] if table.query == column.query]
        if len(tables) == 1:
            return [new]
        if any(words.keywords[each.span.start] in ("USING", "NATURAL") for each in bare if each.query == column.query):
            raise unsafe(f"it joins by column names, and column {name} of {plan.source} is renamed")
        return [next(table.alias or plan.target.name for table in tables if self._plan(table) == plan), new]

    def _is_declared(self, reference: Reference) -> bool:
        """Whether it stands as a routine's parameter or variable does where that is declared."""
        keywords, index = self._words.keywords, reference.span.start
        if self._summary.kind in ("PROCEDURE", "FUNCTION") and self._subject and self._depth(reference) == 1:
            parameters = self._subject.span.stop
            if index > parameters and all(self._words.depths[parameters + 1 : index]):
                return keywords[index - 1] in ("(", ",", "IN", "OUT", "INOUT")
        while index > 2 and keywords[index - 1] == ",":
            index -= 2
        return keywords[index - 1] == "DECLARE"

    def _schema_values(self) -> Iterator[Edit]:
        """What a statement stores of DATABASE() is data, so it stays the source's."""
        words = self._words
        if not self._summary.is_ddl and self._new_home != self._home:
            for index in words.find("DATABASE", "(", ")") + words.find("SCHEMA", "(", ")"):
                if not words.at(index - 1, "."):
                    yield words.replace(index, 3, b"_utf8 X'%b'" % self._home.encode().hex().encode())

    def _refuse_computed_names(self) -> None:
        """No edit reaches SQL that is built from strings."""
        words, plans = self._words, self._plans
        if self._summary.kind not in PROGRAMS or _RUNS_TEXT.isdisjoint(words.keywords):
            return
        texts = [token.text for token in words.tokens if token.kind is Kind.STRING]
        for line in plans.rules.rename:
            name = line.rpartition(".")[2]
            if any(re.search(rf"(?<![\w$]){re.escape(name)}(?![\w$])", text) for text in texts):
                raise unsafe(f"it runs SQL from a string, and one of its strings names {name}, which is renamed")
