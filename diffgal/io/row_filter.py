"""Choose a table's rows by simple conditions, which are parsed and never run as code."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from astropy.table import Column, Table

from diffgal.errors import InputError
from diffgal.io.formats.cells import NUMBER, column_named, flags, numbers, texts

_COMPARISONS = {
    "==": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_WORD = rf"""(?:{_QUOTED}|[^\s<>=!&|()~'"]+)"""
_CONDITION = re.compile(
    rf"[\s(]*(?:(?P<name>{_WORD})\s*(?P<sign>==|!=|<=|>=|<|>|=)\s*(?P<value>{_WORD})"
    rf"|(?P<negated>not\s+|[!~]\s*)?(?P<flag>{_WORD}))(?:[\s)]*\Z|[\s)]*&&?|[\s)]+and\b)"
)


def _unquoted(word: str) -> str:
    return word[1:-1] if word[0] in "'\"" else word


@dataclass(frozen=True)
class Condition:
    """`column sign value`, with the value as it was typed."""

    column: str
    sign: str
    value: str

    def holds(self, table: Table, where: str) -> np.ndarray:
        """For each row. A blank cell meets no condition."""
        column = table[column_named(table, self.column, where)]
        compare, word = _COMPARISONS[self.sign], self.value.lower()
        if column.ndim != 1:
            raise InputError(f"{where}: column {column.name!r} holds arrays, so --where can't test it")
        present = ~np.ma.getmaskarray(column)
        if word in ("true", "false"):
            truths = _truths(column, where)
            return present & ~np.isnan(truths) & compare(truths, word == "true")
        if re.fullmatch(NUMBER, word):
            if column.dtype.kind in "iu" and word.lstrip("+-").isdecimal():
                # Long IDs would lose digits as floats.
                return present & compare(np.asarray(column), int(word))
            cells = numbers(column, where)
            # 0.1 in a float32 column is not the float64 0.1.
            value = float(column.dtype.type(word)) if column.dtype.kind == "f" else float(word)
            return ~np.isnan(cells) & compare(cells, value)
        if present.any() and (column.dtype.kind in "biuf" or self.sign not in ("=", "==", "!=")):
            raise InputError(f"--where: {column.name} {self.sign} needs a number, not {self.value}")
        return present & compare(texts(column), _unquoted(self.value))


def _truths(column: Column, where: str) -> np.ndarray:
    if column.dtype.kind not in "biuf":
        return flags(column, where)
    cells = numbers(column, where)
    if (odd := cells[(cells != 0) & (cells != 1) & ~np.isnan(cells)]).size:
        raise InputError(
            f"--where: column {column.name!r} holds {odd[0]:g}, so is not true or false; compare it, as in "
            f"'{column.name} == 1'"
        )
    return cells


def parse_conditions(expressions: Sequence[str]) -> list[Condition]:
    """Each expression is `NAME`, `not NAME` or `NAME SIGN VALUE`, or several joined by `&` or `and`."""
    conditions = []
    for expression in expressions:
        rest = expression
        while True:
            if not (match := _CONDITION.match(rest)):
                raise InputError(
                    f"can't read --where {expression!r}; give NAME, 'not NAME', or NAME, one of "
                    "== != < <= > >=, and a value; join them with &"
                )
            if match["flag"]:
                conditions.append(Condition(_unquoted(match["flag"]), "==", str(not match["negated"])))
            else:
                conditions.append(Condition(_unquoted(match["name"]), match["sign"], match["value"]))
            if not (rest := rest[match.end() :]):
                break
    return conditions


def rows_where(table: Table, conditions: Sequence[Condition], where: str) -> np.ndarray:
    """Where every condition holds."""
    kept = np.ones(len(table), bool)
    for condition in conditions:
        kept &= condition.holds(table, where)
    return kept
