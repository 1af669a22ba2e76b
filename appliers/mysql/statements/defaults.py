"""Whether a write may give a column its default."""

from appliers.mysql.statements.calls import BEFORE_A_TABLE
from thl.mysql.sql.editing import Words
from thl.mysql.sql.effects import Write


def may_take_default(words: Words, write: Write, column: str, *, invisible: bool) -> bool:
    """`words` is a statement, or stored code with any number of them."""
    if any(words.keywords[index - 1] in ("(", ",", "=") for index in words.find("DEFAULT")):
        return True
    if write.action != "INSERT":
        return False
    names = [token.text.lower() for token in words.tokens]
    places = [
        index
        for index, name in enumerate(names)
        if name == write.table.name.lower()
        and words.keywords[index - (3 if words.at(index - 1, ".") else 1)] in BEFORE_A_TABLE
    ]
    if not places:  # it writes through a view
        return column.lower() not in names
    for given in (_given_columns(words, place + 1) for place in places):
        if invisible if given is None else column.lower() not in (names[index] for index in given):
            return True
    return False


def _given_columns(words: Words, at: int) -> list[int] | None:
    """The words that name the columns which get a value, or None for all visible ones. `at` is just after the table."""
    if words.at(at, "PARTITION", "("):
        at = words.items(at + 2)[-1].stop + 1
    if words.at(0, "LOAD"):  # its list follows the options, and its SET the list
        if not (lists := [index for index in words.find("(") if index >= at]):
            return None
        return list(range(lists[0], len(words.tokens)))
    if words.at(at, "SET"):
        return [item.start for item in words.items(at + 1, "ON")]
    if words.at(at, "(", ")"):
        at += 2
    if words.at(at, "(") and words.keywords[at + 1] not in ("SELECT", "WITH", "("):
        return [item[-1] for item in words.items(at + 1)]
    return [] if words.at(at + 1, "(", ")") else None  # VALUES ()
