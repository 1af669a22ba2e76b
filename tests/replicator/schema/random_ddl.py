"""Seeded random DDL. It knows no rules: the server refuses what makes no sense, and the rest is the test."""

import random
import re

TABLES = ("t1", "t2", "T2", "a b", "tåble", "x`y", "table", "1e3")
COLUMNS = (*"abcdefg", "Id", "ID", "key", "first", "after", "comment", "période", "x`y", "a b", "charset", "serial")
RESERVED = {"table", "key", "1e3", "first", "after", "charset", "serial", "comment"}
INDEXES = ("i1", "i2", "a", "b", "a_2", "Id")
CHARSETS = ("latin1", "utf8", "utf8mb4", "ascii", "binary", "cp1251", "gbk", "ucs2", "utf16", "sjis")
COLLATIONS = ("latin1_bin", "utf8mb4_bin", "utf8_general_ci", "cp1251_bulgarian_ci", "binary")
LABELS = ("'a'", "'B'", "'it''s'", "'é'", "'ж'", "'x y '", r"'b\\s'", "'(p)'", "'表'", "0x6869", "'1'", "'😀'")
STORED_LABELS = {"a", "B", "it's", "é", "ж", "x y", "b\\s", "(p)", "表", "hi", "1", "😀"}
NUMBERS = (
    *("TINYINT", "SMALLINT(3)", "MEDIUMINT", "INT", "INTEGER(5)", "BIGINT", "INT1", "INT3", "INT8", "MIDDLEINT"),
    *("DECIMAL", "DEC(5)", "NUMERIC(20,4)", "FIXED(65,30)", "DECIMAL(0)", "FLOAT", "FLOAT(24)", "FLOAT(25)"),
    *("FLOAT(7,3)", "DOUBLE", "DOUBLE PRECISION", "REAL", "REAL(8,2)", "FLOAT8"),
)
TEXTS = (
    *("CHAR", "CHAR(0)", "CHARACTER(100)", "VARCHAR(10)", "VARCHAR(300)", "CHAR VARYING(7)", "VARCHAR(40000)"),
    *("TINYTEXT", "TEXT", "TEXT(60)", "TEXT(100)", "TEXT(70000)", "MEDIUMTEXT", "LONGTEXT", "LONG", "LONG VARCHAR"),
)
OTHERS = (
    *("BOOL", "SERIAL", "BIT", "BIT(9)", "YEAR", "DATE", "TIME", "TIME(3)", "DATETIME", "DATETIME(6)", "TIMESTAMP"),
    *("TIMESTAMP(2) NULL", "NCHAR(4)", "NATIONAL VARCHAR(5)", "NCHAR VARYING(6)", "NVARCHAR(3)", "BINARY", "JSON"),
    *("BINARY(16)", "VARBINARY(20)", "TINYBLOB", "BLOB", "BLOB(300)", "LONGBLOB", "LONG VARBINARY", "POINT NULL"),
)
OWN_TYPES = {
    "mariadb": ("UUID", "INET6", "INET4", "TEXT COMPRESSED", "VARCHAR(50) COMPRESSED", "BLOB COMPRESSED=zlib"),
    "9.6": ("VECTOR", "VECTOR(3)"),
}
ATTRIBUTES = (
    *("NOT NULL", "NOT NULL", "NOT NULL", "NULL", "DEFAULT NULL", "UNIQUE", "NOT NULL UNIQUE KEY", "PRIMARY KEY"),
    *("KEY", "AUTO_INCREMENT UNIQUE", "COMMENT 'NOT NULL, FIRST ) `'", "DEFAULT '1' NOT NULL", "DEFAULT -1"),
    *("AS (1) VIRTUAL", "GENERATED ALWAYS AS (NULL) STORED", "AS (1) VIRTUAL NOT NULL UNIQUE", "INVISIBLE"),
    *("/*!50100 NOT NULL */", "/*!99999 NOT NULL */", "/* UNSIGNED */", "DEFAULT (1 + 1)", "COLUMN_FORMAT FIXED"),
    *("CHECK (1 IS NOT NULL)", "REFERENCES t1 (a) ON DELETE SET NULL", "SERIAL DEFAULT VALUE"),
)
OPTIONS = ("ENGINE=InnoDB", "ENGINE MyISAM", "COMMENT='CHARSET=koi8r'", "ROW_FORMAT=DYNAMIC", "AUTO_INCREMENT=5")
SQL_MODES = ("", "", "", "", "ANSI_QUOTES", "ANSI", "NO_BACKSLASH_ESCAPES", "STRICT_ALL_TABLES", "REAL_AS_FLOAT")


class RandomDdl:
    """The caller keeps `tables` current: the column names of each (schema, table)."""

    def __init__(self, seed, version, schemas):
        self.chance, self.version, self.schemas = random.Random(seed), version, schemas
        self.tables = {}
        self.sql_mode = ""
        self._columns = []

    def pick(self, *choices):
        return self.chance.choice(choices)

    def maybe(self, text, odds=0.3):
        return text if self.chance.random() < odds else ""

    def mariadb(self, text, odds=0.2):
        return self.maybe(text, odds) if self.version == "mariadb" else ""

    def several(self, make, most):
        return ", ".join(make() for _ in range(self.chance.randint(1, most)))

    def quoted(self, name):
        if name.isalnum() and name.lower() not in RESERVED and self.maybe(True, 0.6):
            return name
        quote = '"' if self.sql_mode.startswith("ANSI") else "`"
        return quote + name.replace(quote, quote * 2) + quote

    def table(self, key=None):
        """The first schema is the session's default."""
        schema, name = key or (self.pick(self.schemas[0], *self.schemas), self.pick(*TABLES))
        bare = schema == self.schemas[0] and self.maybe(True, 0.7)
        return self.quoted(name) if bare else f"{self.quoted(schema)}.{self.quoted(name)}"

    def old_table(self):
        key = self.pick(*sorted(self.tables))
        self._columns = list(self.tables[key])
        return self.table(key)

    def old_column(self):
        name = self.pick(*self._columns or COLUMNS)
        return self.quoted(self.maybe(name.upper(), 0.1) or name)

    def new_column(self):
        unused = [name for name in COLUMNS if name.lower() not in map(str.lower, self._columns)]
        self._columns.append(self.pick(*self.maybe(COLUMNS, 0.1) or unused or COLUMNS))
        return self.quoted(self._columns[-1])

    def charset(self):
        name = self.pick(*CHARSETS)
        return self.pick(f"CHARACTER SET {name}", f"CHARSET '{name}'", f"COLLATE {self.pick(*COLLATIONS)}")

    def column_type(self):
        charset = self.maybe(self.pick(self.charset(), self.charset(), "BINARY", "ASCII", "UNICODE", "BYTE"), 0.4)
        labels = ", ".join(self.chance.sample(LABELS, self.chance.randint(1, 3)))
        declared = self.pick(
            "INT",
            f"{self.pick(*NUMBERS)} {self.maybe(self.pick('UNSIGNED', 'SIGNED', 'ZEROFILL'), 0.6)}",
            f"{self.pick(*TEXTS)} {charset}",
            f"{self.pick('ENUM', 'SET')}({labels}) {charset}",
            self.pick(*OTHERS, *OWN_TYPES.get(self.version, ())),
        )
        return f"{declared} {self.maybe(self.pick(*ATTRIBUTES), 0.5)}"

    def index_parts(self):
        def part():
            return self.maybe("(a + 1)", 0.03) or self.old_column() + self.maybe(self.pick("(4)", " DESC"), 0.15)

        return f"({self.several(part, 2)})"

    def index(self):
        name, if_new = self.maybe(self.pick(*INDEXES), 0.5), self.mariadb("IF NOT EXISTS")
        constraint = self.maybe(f"CONSTRAINT {self.maybe(self.pick(*INDEXES), 0.7)}")
        return self.pick(
            f"{constraint} PRIMARY KEY {self.index_parts()}",
            f"{constraint} UNIQUE KEY {if_new} {name} {self.index_parts()} {self.maybe('USING HASH', 0.1)}",
            f"UNIQUE {name} {self.index_parts()}",
            f"INDEX {if_new} {name} {self.maybe('USING BTREE')} {self.index_parts()}",
            f"{constraint} FOREIGN KEY {name} ({self.old_column()}) REFERENCES parent (id)",
            f"{constraint} CHECK (1 = 1)",
        )

    def clause(self):
        word, if_old, if_new = self.maybe("COLUMN"), self.mariadb("IF EXISTS"), self.mariadb("IF NOT EXISTS")
        old, place = self.old_column(), self.maybe(self.pick("FIRST", f"AFTER {self.old_column()}"), 0.4)
        return self.pick(
            *[lambda: f"ADD {word} {if_new} {self.new_column()} {self.column_type()} {place}"] * 3,
            lambda: f"ADD {word} ({self.several(lambda: f'{self.new_column()} {self.column_type()}', 2)})",
            *[lambda: f"DROP {word} {if_old} {old}"] * 2,
            *[lambda: f"MODIFY {word} {if_old} {old} {self.column_type()} {place}"] * 2,
            lambda: f"CHANGE {word} {if_old} {old} {self.new_column()} {self.column_type()} {place}",
            lambda: f"CHANGE {old} {(other := self.old_column())} INT, CHANGE {other} {old} INT UNSIGNED {place}",
            lambda: f"RENAME COLUMN {if_old} {old} TO {self.new_column()}",
            lambda: f"RENAME COLUMN {old} TO {(other := self.old_column())}, RENAME COLUMN {other} TO {old}",
            lambda: f"DROP {old}, ADD {if_new} {old} {self.column_type()} {place}",
            lambda: f"ALTER {word} {old} {self.pick('DROP DEFAULT', 'SET DEFAULT 1', 'SET INVISIBLE')}",
            *[lambda: f"ADD {self.index()}"] * 3,
            lambda: "DROP PRIMARY KEY",
            lambda: f"DROP {self.pick('INDEX', 'KEY', 'CONSTRAINT')} {if_old} {self.pick(old, old, *INDEXES)}",
            lambda: f"RENAME INDEX {self.pick(old, *INDEXES)} TO {self.pick(*INDEXES)}",
            lambda: f"CONVERT TO CHARACTER SET {self.pick(*CHARSETS)}",
            lambda: f"{self.maybe('DEFAULT')} {self.charset()}",
            lambda: self.pick(*OPTIONS, "FORCE", "ALGORITHM=COPY", "LOCK=SHARED", "DISABLE KEYS"),
            lambda: self.mariadb(f"{self.pick('ADD', 'DROP')} SYSTEM VERSIONING", 0.5) or f"DROP {old}",
            lambda: f"RENAME {self.pick('TO', 'AS', '')} {self.table()}",
        )()

    def create(self):
        self._columns = []
        elements = [self.several(lambda: f"{self.new_column()} {self.column_type()}", 4)]
        elements += [self.index() for _ in range(self.pick(0, 0, 1, 2))]
        options = [
            self.maybe(self.charset()),
            self.maybe(self.pick(*OPTIONS)),
            self.mariadb("WITH SYSTEM VERSIONING", 0.1),
        ]
        return f"{self.create_table()} ({', '.join(elements)}) {' '.join(options)}"

    def create_table(self):
        return f"CREATE {self.mariadb('OR REPLACE')} TABLE {self.maybe('IF NOT EXISTS', 0.2)} {self.table()}"

    def alter(self):
        tail = self.maybe(self.pick("PARTITION BY KEY () PARTITIONS 2", "REMOVE PARTITIONING"), 0.04)
        table, clauses = self.old_table(), self.several(self.clause, self.pick(1, 2, 4))
        # MariaDB 10.11.19 leaves the old table behind if it copies and renames one whose name is not plain.
        if self.version == "mariadb" and re.search("RENAME (?!COLUMN|INDEX)", clauses) and re.search("a b|å|x`", table):
            clauses = "FORCE"
        return f"ALTER TABLE {table} {clauses} {tail}"

    def rename(self):
        one, other, spare = self.old_table(), self.old_table(), self.table()
        swap = f"{one} TO {spare}, {other} TO {one}, {spare} TO {other}"
        return f"RENAME TABLE {self.mariadb('IF EXISTS')} {self.pick(f'{one} TO {spare}', swap)}"

    def index_statement(self):
        table, name = self.old_table(), self.pick(*INDEXES)
        create = f"CREATE {self.mariadb('OR REPLACE')} {self.maybe('UNIQUE', 0.7)} INDEX {name} ON {table}"
        drop = f"DROP INDEX {self.pick(name, self.old_column(), self.quoted('a b'), '`PRIMARY`')} ON {table}"
        return self.pick(f"{create} {self.index_parts()}", drop)

    def database(self):
        create = f"CREATE DATABASE {self.maybe('IF NOT EXISTS')} {self.schemas[1]} {self.maybe(self.charset(), 0.7)}"
        alter = f"ALTER SCHEMA {self.pick('', *self.schemas)} {self.charset()}"
        return self.pick(create, create, create, alter, alter, f"DROP DATABASE {self.schemas[1]}")

    def statement(self):
        """The next statement, to be run under `sql_mode`."""
        self.sql_mode = self.pick(*SQL_MODES)
        if len(self.tables) < 2:
            return self.create()
        return self.pick(
            *[self.alter] * 16,
            *[self.create] * 3,
            *[self.index_statement] * 2,
            self.rename,
            self.database,
            lambda: f"{self.create_table()} {self.pick('LIKE {}', 'SELECT * FROM {}').format(self.old_table())}",
            lambda: f"DROP TABLE IF EXISTS {self.old_table()}, {self.table()}",
        )()
