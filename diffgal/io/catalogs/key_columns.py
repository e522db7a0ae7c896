"""Find a catalogue's redshifts and stellar masses by name. Two candidates are refused."""

import re

import numpy as np

from diffgal.errors import InputError, keyword
from diffgal.io.columns.finder import MASS_NAMES, REDSHIFT_NAMES, Columns
from diffgal.io.formats.units import parse_heading

_LIKE_A_REDSHIFT = "redsh|^z|z$"


def _only(table: Columns, found: list[str], what: str, option: str, likely: str) -> str:
    if not found:
        names = table.likely(likely)
        raise InputError(
            f"{table.where}: no column is named as a {what}; give {keyword(option)} "
            f"(columns: {', '.join(names)}{', ...' * (len(names) < len(table.chunk.names))})"
        )
    # A posterior's median is the one that the quoted errors belong to.
    offered = max(reversed(found), key=lambda name: bool(re.search("(?i)50|med|bayes", name)))
    return str(table.only(found, f"the {what}", keyword(option, offered)))


def mass_column(table: Columns, given: str | None) -> str:
    if given is not None:
        return table.named(given)
    return _only(table, table.matching(MASS_NAMES), "stellar mass", "mass_column", "mass|star|^l?o?gm")


def redshift_column(table: Columns, given: str | None) -> str:
    if given is not None:
        return table.named(given)
    return _only(table, _redshift_candidates(table), "redshift", "z_column", _LIKE_A_REDSHIFT)


def _redshift_candidates(table: Columns) -> list[str]:
    """A plain `z` is preferred to `z_phot` and its like, unless it is a metallicity or a magnitude."""
    found, plain = table.matching(REDSHIFT_NAMES), table.matching("z|redshift")
    rivals = table.matching("(?!.*(max|min|err|mag|flag|qual|form|warn))(z.*|.*redshift.*)")
    if plain == ["Z"] and (rivals := [name for name in rivals if name.islower()]):
        return plain + rivals
    if len(plain) != 1 or len(found) == 1:
        return sorted(found, key=lambda name: name not in plain)
    z, others = table.numbers(plain[0]), [name for name in found if name not in plain]
    gaps = [_gap(z, other) for other in map(table.numbers, others)]
    return plain if min((gap for gap in gaps if gap is not None), default=0) < 0.15 else plain + others


def _gap(z: np.ndarray, other: np.ndarray) -> float | None:
    """The typical ratio of two columns of redshifts, in dex; None if no row has both."""
    both = (z > 0) & (other > 0)
    return float(np.median(np.abs(np.log10(z[both] / other[both])))) if both.any() else None


def require_redshifts(table: Columns, name: str, z: np.ndarray) -> None:
    """Refuse a column that was found by its name, if it looks like a magnitude or a position in a box."""
    # 99 is a way to write none.
    if not len(z := z[(z >= 0) & (np.abs(z - 99.5) > 0.6)]):
        return
    unit = parse_heading(name).unit + table.label(name, "unit")
    axes = [n for n in table.matching("x|y") if name in "zZ" and not table.length(n)]
    sides = [np.nanmax(table.stored_numbers(axis), initial=0) for axis in axes]
    in_a_box = len(sides) == 2 and z.max() > 5 and np.allclose(sides, z.max(), rtol=0.25)
    if np.median(z) > 18 or in_a_box or re.search("pc|km", unit):
        raise InputError(
            f"{table.where}: column {name!r} is typically {np.median(z):.3g}, so may be no redshift, but a "
            f"magnitude or a position; give {keyword('z_column')} "
            f"(columns: {', '.join(table.likely(_LIKE_A_REDSHIFT))})"
        )
