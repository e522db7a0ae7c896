"""Read the errors that a catalogue quotes for its masses, as offsets in dex."""

from dataclasses import dataclass, replace

import numpy as np

from diffgal.errors import InputError, keyword
from diffgal.io.columns.errors import ErrorColumns
from diffgal.io.columns.finder import Columns
from diffgal.io.columns.masses import MassScale
from diffgal.io.columns.units import unit_of

KEYWORDS = {"offsets": "error_columns", "either": "error_columns", "bounds": "interval_columns"}

# No error is this many dex, and no logarithm of a galaxy's mass is less.
_MOST_DEX = 4


def naming(errors: ErrorColumns, kind: str | None = None) -> str:
    """The argument that names these columns."""
    return keyword(KEYWORDS[kind or errors.kind], ",".join(dict.fromkeys([errors.low, errors.high])))


@dataclass(frozen=True)
class MassErrors:
    """Which columns hold the errors, and whether as logarithms or dex, or else in which unit."""

    columns: ErrorColumns
    scale: MassScale

    @np.errstate(divide="ignore", invalid="ignore")
    def offsets(self, table: Columns, log_mass: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Below and above, NaN where not given. The lower is inf where a linear interval reaches zero."""
        low, high = table.numbers(self.columns.low), table.numbers(self.columns.high)
        if self.columns.kind == "bounds":
            low, high = self.scale.log_mass(np.minimum(low, high)), self.scale.log_mass(np.maximum(low, high))
            # A best fit may lie just outside the interval of its posterior.
            below, above = np.maximum(log_mass - low, 0), np.maximum(high - log_mass, 0)
        elif self.scale.log:
            # Lower errors are often written with their sign.
            below, above = np.abs(low), high
        else:
            relative = self.scale.factor / 10**log_mass
            below, above = -np.log10(np.maximum(1 - np.abs(low) * relative, 0)), np.log10(1 + high * relative)
        known = (above >= 0) & (above < 9) & (below + above > 0) & ((below < 9) | (not self.scale.log))
        return np.where(known, below, np.nan), np.where(known, above, np.nan)


def mass_errors(
    table: Columns, errors: ErrorColumns, log_mass: np.ndarray, mass: MassScale, h: float | None
) -> MassErrors | None:
    """Settle how the columns are to be read, by their names and values; None if they have no value yet."""
    low, high = table.numbers(errors.low), table.numbers(errors.high)
    if not (rows := np.isfinite(low + high + log_mass) & (high > 0)).any():
        return None
    low, high, log_mass = low[rows], high[rows], log_mass[rows]
    unit = unit_of(table, errors.high, "solMass", None, keyword("error_columns", "none"))
    factor = unit.base.scale * (h or 1) ** unit.h if unit.base.scale != 1 or unit.h else mass.factor
    # Errors of a millionth of the mass can only be in dex.
    tiny = np.median(high * factor / 10**log_mass) < 1e-6
    scale = MassScale(bool(tiny or ((unit.log or mass.log) and np.median(high) < 100)), factor)
    with np.errstate(invalid="ignore"):
        ends = scale.log_mass(np.maximum(low, 0)) - log_mass, scale.log_mass(high) - log_mass
    # In log10 Msun the two kinds are far apart. In any other unit, offsets could pass for an interval.
    distinct = scale.log and factor < 100
    around = (
        np.median(high) > _MOST_DEX if distinct else np.median(ends[0]) < 0.1 and np.median(ends[1]) > -0.1
    )
    names = " and ".join(dict.fromkeys([errors.low, errors.high]))
    if errors.kind == "either" and around and not distinct:
        raise InputError(
            f"{table.where}: {names} may be offsets or the ends of an interval; give "
            f"{naming(errors, 'offsets')} or {naming(errors, 'bounds')}"
        )
    kind = errors.kind if errors.kind != "either" else "bounds" if around else "offsets"
    if kind == "bounds" and not around:
        raise InputError(f"{table.where}: {names} don't enclose the masses; give {naming(errors, 'offsets')}")
    if kind == "offsets" and around and distinct:
        remedy = keyword("error_columns", "none") if errors.low == errors.high else naming(errors, "bounds")
        raise InputError(f"{table.where}: {names} are too large for errors in dex; give {remedy}")
    return MassErrors(replace(errors, kind=kind), scale)
