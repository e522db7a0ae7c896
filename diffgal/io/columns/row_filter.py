"""Choose a table's rows by simple conditions, which are parsed and never run as code."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from diffgal.errors import InputError, keyword
from diffgal.io.columns.finder import Columns
from diffgal.io.formats.cells import NUMBER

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

    def holds(self, table: Columns) -> np.ndarray:
        """For each row. A missing value meets no condition, unless the test names its very marker."""
        name, compare, word = table.named(self.column), _COMPARISONS[self.sign], self.value.lower()
        cells, is_equality = table.cells(name), compare in (operator.eq, operator.ne)
        is_text = not pa.types.is_primitive(cells.type)
        if word in ("true", "false"):
            try:
                values, value = table.flags(name), float(word == "true")
            except InputError as error:
                raise InputError(f"{error}; compare it, as in {keyword('where', f'{name} == 1')}") from None
        # Long IDs would lose digits as floats.
        elif re.fullmatch(NUMBER, word) and not (is_equality and re.fullmatch(r"-?\d{16,}", word)):
            # 0.1 in a float32 column is not the float64 0.1.
            value = float(np.float32(word) if cells.type == pa.float32() else word)
            values = np.where(table.stored_numbers(name) == value, value, table.numbers(name))
        elif is_equality and (is_text or word.lstrip("-").isdecimal() or cells.null_count == len(cells)):
            same = np.asarray(pc.equal(table.texts(name), _unquoted(self.value)))
            return np.asarray(cells.is_valid()) & compare(same, True)
        else:
            raise InputError(f"{keyword('where')}: {name} {self.sign} needs a number, not {self.value}")
        return ~np.isnan(values) & compare(values, value)


def parse_conditions(expressions: str | Sequence[str] | None) -> list[Condition]:
    """Each expression is `NAME`, `not NAME` or `NAME SIGN VALUE`, or several joined by `&` or `and`."""
    conditions = []
    for expression in [expressions] if isinstance(expressions, str) else expressions or ():
        rest = expression
        while True:
            if not (match := _CONDITION.match(rest)):
                raise InputError(
                    f"can't read {keyword('where', expression)}; give NAME, 'not NAME', or NAME, one of "
                    "== != < <= > >=, and a value; join them with &"
                )
            if match["flag"]:
                conditions.append(Condition(_unquoted(match["flag"]), "==", str(not match["negated"])))
            else:
                conditions.append(Condition(_unquoted(match["name"]), match["sign"], match["value"]))
            if not (rest := rest[match.end() :]):
                break
    return conditions


def rows_where(table: Columns, expressions: str | Sequence[str] | None) -> np.ndarray:
    """Where every condition holds."""
    kept = np.ones(len(table.chunk), bool)
    for condition in parse_conditions(expressions):
        kept &= condition.holds(table)
    return kept
