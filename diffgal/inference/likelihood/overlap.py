"""Keep each galaxy once where a survey gives a total and its star-forming or quiescent parts."""

from dataclasses import replace
from typing import Any

import numpy as np

from diffgal.errors import InputError
from diffgal.io.measurements.bins import Measurements

# Past this share, the total less the quiescent part is mostly the tables' rounding.
_LARGEST_SUBTRACTED_SHARE = 0.8


def group_rows(*columns: np.ndarray) -> np.ndarray:
    """Number the distinct combinations of these columns, in sorted order; shape (rows,)."""
    codes = np.stack([np.unique(column, return_inverse=True)[1] for column in columns], axis=1)
    return np.unique(codes, axis=0, return_inverse=True)[1].ravel()


def independent_rows(data: Measurements) -> Measurements:
    """The measurements, with no galaxy of a survey in two rows.

    Where both parts cover a total's bin, they stand for it. A total with only a quiescent part in the same
    bin becomes the star-forming remainder. Any other lone part gives way to the total.
    """
    columns = {name: column.copy() for name, column in data.columns.items()}
    columns["population"] = columns["population"].astype("U12")
    keep = np.ones(len(data), bool)
    for survey in np.unique(data.survey[data.population != "all"]):
        totals, forming, quiescent = (
            np.flatnonzero((data.survey == survey) & (data.population == population))
            for population in ("all", "star_forming", "quiescent")
        )
        for total in totals.tolist():
            in_forming, in_quiescent = (_overlapping(data, total, part) for part in (forming, quiescent))
            if len(in_forming) and len(in_quiescent):
                keep[total] = False
            elif len(in_quiescent) == 1 and _same_measured_bin(data, total, in_quiescent[0]):
                keep[total] = _subtract(columns, total, in_quiescent[0])
            else:
                keep[in_forming] = keep[in_quiescent] = False
    return _only(replace(data, **columns), keep, "left out, so as to count no galaxy twice")  # type: ignore[arg-type]


def one_population(data: Measurements) -> Measurements:
    """The rows that a form without star-forming and quiescent parts can describe."""
    if len(set(data.population)) == 1:
        return data
    if "all" not in data.population:
        raise InputError(
            "this form has one population, but the data are star-forming and quiescent; "
            "keep one, or use the form rp25"
        )
    return _only(data, data.population == "all", "left out, as this form fits totals")


def describe_bin(data: Measurements, row: Any) -> str:
    """A row in words."""
    population = "" if data.population[row] == "all" else f"{data.population[row]} "
    where = f"log M* = {data.log_mstar[row]:g}, z = {data.z_min[row]:g} to {data.z_max[row]:g}"
    return f"{data.survey[row]}'s {population}bin at {where}"


def _only(data: Measurements, keep: np.ndarray, cause: str) -> Measurements:
    """The rows to keep, with a line in `skipped` for each of the others."""
    lines = [f"{describe_bin(data, row)}: {cause}" for row in np.flatnonzero(~keep)]
    return replace(data[keep], skipped=(*data.skipped, *lines))


def _overlapping(data: Measurements, row: int, others: np.ndarray) -> np.ndarray:
    """Those of `others` that share with `row` more than a tenth of the smaller bin, in mass and redshift."""

    def share(centres: np.ndarray, widths: np.ndarray) -> np.ndarray:
        span = (widths[others] + widths[row]) / 2 - 0.1 * np.minimum(widths[others], widths[row])
        return np.abs(centres[others] - centres[row]) < span + 1e-6

    in_redshift = share((data.z_min + data.z_max) / 2, data.z_max - data.z_min)
    return others[in_redshift & share(data.log_mstar, data.bin_width)]


def _same_measured_bin(data: Measurements, first: int, second: int) -> bool:
    edges = np.array([data.z_min, data.z_max, data.log_mstar, data.bin_width])[:, [first, second]]
    return bool(np.ptp(edges, axis=1).max() < 1e-3 and not data.upper_limit[[first, second]].any())


def _subtract(columns: dict[str, np.ndarray], total: int, part: int) -> bool:
    """Turn a total's row into its star-forming remainder, if enough remains."""
    share = 10 ** (columns["log_phi"][part] - columns["log_phi"][total])
    if share > _LARGEST_SUBTRACTED_SHARE:
        return False
    columns["population"][total] = "star_forming"
    columns["log_phi"][total] += np.log10(1 - share)
    columns["count"][total] *= 1 - share
    for errors in ("log_phi_err_lo", "log_phi_err_hi"):
        columns[errors][total] /= np.sqrt(1 - share)
    return True
