"""Settle a column's unit from its own, its name, the words of the header and the user's option."""

import re
from dataclasses import replace

import astropy.units as u
import numpy as np

from diffgal.errors import InputError, keyword
from diffgal.io.columns.doubts import require_no_doubt
from diffgal.io.columns.finder import Columns
from diffgal.io.formats.units import Unit, parse_heading, parse_unit


def _factor(unit: Unit | None, wanted: str) -> float | None:
    """How many of `wanted` a unit is, leaving out its h. A pure number is a multiple of `wanted`."""
    if unit and not unit.base.bases:
        return float(unit.base.scale)
    return float(unit.base.to(wanted)) if unit and unit.base.is_equivalent(wanted) else None


def own_unit(table: Columns, name: str) -> Unit | None:
    """What the column's unit and name give; None if it can't be read, or the two disagree."""
    heading = parse_heading(name)
    units = [parse_unit(text) for text in (table.label(name, "unit"), heading.unit)]
    if units[0] is None or units[1] is None:
        return None
    stated = {(unit.base, unit.h) for unit in units if unit and (unit.base != u.one or unit.h)}
    log = heading.log or units[0].log or units[1].log
    base, h = next(iter(stated), (u.one, 0))
    return None if len(stated) > 1 else Unit(base, h, log)


def is_log(table: Columns, name: str) -> bool:
    """Whether the column's name or unit says that it holds logarithms, or dex."""
    return (own_unit(table, name) or parse_heading(name)).log


def unit_of(table: Columns, name: str, wanted: str, given: str | None, remedy: str) -> Unit:
    """A column's unit, as a pure number times `wanted`. `given` settles what the file leaves open."""
    own, told = own_unit(table, name), None if given is None else parse_unit(str(given))
    stated = " ".join(filter(None, [parse_heading(name).unit, table.label(name, "unit")]))
    factor, told_factor = _factor(own, wanted), _factor(told, wanted)
    if given is not None and told_factor is None:
        raise InputError(f"{given!r} is no unit of {wanted}; give it as in {remedy}")
    if own is None or factor is None:
        if told is None:
            raise InputError(f"{table.where}: can't take {name!r} from {stated} to {wanted}; give {remedy}")
        own, factor = Unit(log=parse_heading(name).log), 1
    if told is None or told_factor is None:
        return replace(own, base=u.Unit(factor))
    # A number alone gives the factor, and leaves the rest of the unit as it is.
    h = told.h if told.base.bases else own.h
    # "phi x 10^3" is in units of 1e-3.
    if not np.isclose(factor, [1, told_factor, 1 / told_factor], atol=0).any() or own.h not in (0, h):
        raise InputError(f"{table.where}: column {name!r} is in {stated}, which {given} contradicts")
    return Unit(u.Unit(told_factor), h, own.log or told.log)


def to_physical(
    table: Columns, name: str, wanted: str, unit: Unit, given: str | None, h: float | None, remedy: str
) -> float:
    """The factor that takes a column to `wanted`, with no h. An h that is only hinted at is refused."""
    if unit.h and (h is None or (h == 1 and unit.h == -1)):
        raise InputError(
            f"{table.where}: column {name!r} has an h in its unit; give the h that it was made with, as "
            f"in {keyword('h', 0.7)}"
        )
    settled = unit.h or h == 1 or (given is not None and re.search("[a-df-zA-Z]", str(given)))
    if not settled:
        require_no_doubt(table, name, f"{wanted} h", f"give the unit of {name!r}, as in {remedy}")
    return float(unit.base.scale * (h or 1) ** unit.h)


def stated_factor(table: Columns, name: str, wanted: str, h: float | None) -> float:
    """As `to_physical`, for a column whose unit only the file can give."""
    remedy = f"it in {wanted}"
    return to_physical(table, name, wanted, unit_of(table, name, wanted, None, remedy), "settled", h, remedy)
