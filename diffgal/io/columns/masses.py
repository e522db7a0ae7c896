"""Read a column of stellar masses, in any table: as logarithms or not, and in whichever unit."""

from dataclasses import dataclass

import numpy as np

from diffgal.errors import InputError
from diffgal.io.columns.doubts import require_no_doubt
from diffgal.io.columns.finder import Columns
from diffgal.io.columns.units import to_physical, unit_of

# log10 Msun, between which a table's typical galaxy must lie.
_TYPICAL = (4.0, 13.5)


@dataclass(frozen=True)
class MassScale:
    """How a column holds masses: `factor` is its unit in Msun."""

    log: bool
    factor: float

    @np.errstate(divide="ignore", invalid="ignore")
    def log_mass(self, values: np.ndarray) -> np.ndarray:
        """log10 Msun."""
        return np.log10(self.factor) + (values if self.log else np.log10(values))


@dataclass(frozen=True)
class MassRemedies:
    """How the user gives a column's unit, and says that it holds logarithms or that it doesn't."""

    unit: str
    log: str
    linear: str


def mass_scale(
    columns: Columns, name: str, log: bool | None, given: str | None, h: float | None, remedies: MassRemedies
) -> MassScale | None:
    """The one reading that gives galaxies' masses; None if the column has no value to tell by.

    Args:
        log, given: Whether it holds logarithms, and its unit, where the user or the file has said.
        h: The table's own, for a unit that holds it.
    """
    unit = unit_of(columns, name, "solMass", given, remedies.unit)
    factor = to_physical(columns, name, "solMass", unit, given, h, remedies.unit)
    values = columns.numbers(name)
    has_factor = unit.base.scale > 100
    if not len(values := values[np.isfinite(values) & ((values > 0) | has_factor)]):
        return None
    typical = float(np.median(values))
    # In a unit with a factor, 2.1 is a galaxy's mass either way, so the column's name has to say.
    choices = [log] if log is not None else [unit.log] if has_factor else [True, False]
    scales = [MassScale(choice, factor) for choice in choices]
    scale = next((s for s in scales if _TYPICAL[0] <= s.log_mass(np.array(typical)) <= _TYPICAL[1]), None)
    is_open = given is None and not has_factor and typical < 1e4 and not (scale and (unit.log or log))
    if is_open:
        require_no_doubt(columns, name, "solMass factor", f"give the unit of {name!r}, as in {remedies.unit}")
    # Masses in 1e10 Msun may typically pass for logarithms, but not across their range.
    strays = np.sum((values < 3) | ((values > 15) & (values < 98)))
    if scale and scale.log and is_open and strays > max(1, len(values) / 4):
        raise InputError(
            f"{columns.where}: column {name!r} runs from {values.min():.3g} to {values.max():.3g}; give its "
            f"unit, as in {remedies.unit}, or if it holds logarithms {remedies.log}"
        )
    if scale is None:
        other = MassScale(not choices[0], factor).log_mass(np.array(typical))
        fits = len(choices) == 1 and _TYPICAL[0] <= other <= _TYPICAL[1]
        remedy = (
            (remedies.linear if choices[0] else remedies.log) if fits else f"its unit, as in {remedies.unit}"
        )
        wanted = " or ".join("log10 Msun" if choice else "Msun" for choice in choices)
        raise InputError(
            f"{columns.where}: column {name!r} is typically {typical:.3g}, which is no galaxy's mass in "
            f"{wanted}; give {remedy}"
        )
    return scale
