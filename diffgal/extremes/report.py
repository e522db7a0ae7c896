"""What `tension` found: its tables, and the answer in words."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.table import Row, Table
from scipy import special

from diffgal.extremes import true_masses
from diffgal.extremes.abundances import MASSES, at_masses, log10, mass_of
from diffgal.extremes.evidence import COUNTED, SHARES, SUFFIXES, TRIED_ERRORS, Evidence
from diffgal.extremes.sample import LOG_MASS_RANGE, Sample, SearchedVolume
from diffgal.model import Model

RARE_SIGMA, ORDINARY_SIGMA = 3.0, 2.0

_INTERVAL = special.ndtr(np.array([0.0, -1.0, 1.0]))
_CURVES = [f"{a}_{b}" for a in ("n", "rho") for b in ("model", "ceiling", "ceiling_perfect")]
_UNITS = {
    "log_m": "dex(solMass)",
    "log_n": "dex(Mpc-3)",
    "log_rho": "dex(solMass Mpc-3)",
    "err": "dex",
    "volume": "Mpc3",
}
_VERDICTS = {
    "beyond_haloes": "Beyond what the haloes allow, if the mass errors are right.",
    "rare": "Rare for the mass function, but within what the haloes allow.",
    "not_rare": "No tension at 3σ, with the mass function or with the haloes.",
    "undefined": "Undefined: the mass function has no value at some of these redshifts.",
}


@dataclass(frozen=True, repr=False)
class Tension:
    """What `tension` found. `print` gives the answer; docs/tension.md defines every column.

    Attributes:
        answer: A few sentences.
        galaxies: A row for each galaxy, in the order given.
        sample: A row for each galaxy, by slice and falling mass: the number and mass density down to it.
        sensitivity: The most extreme figures, as given and for other errors and halo counts.
        limits: By redshift, the masses that the whole survey reaches at even odds and at 3σ.
        curves: By slice and mass, the model's and the ceiling's number and mass density.
        notes: What was assumed, and what can't be trusted.
    """

    answer: tuple[str, ...]
    galaxies: Table
    sample: Table
    sensitivity: Table
    limits: Table
    curves: Table
    notes: tuple[str, ...]

    @property
    def verdict(self) -> str:
        """On the rarest galaxy and the counts: "beyond_haloes", "rare", "not_rare" or "undefined"."""
        return str(self.sensitivity["verdict"][0])

    def __repr__(self) -> str:
        efficiency = self.sensitivity["efficiency"][0]
        return f"<Tension of {len(self.galaxies)} galaxies: {self.verdict}, efficiency {efficiency:.3g}>"

    def __str__(self) -> str:
        return "\n".join(self.answer)


def _sigma(probability: np.ndarray) -> np.ndarray:
    """One-sided, and zero for anything likelier than not."""
    return np.maximum(-special.ndtri(np.maximum(probability, 1e-300)), 0) + 0.0


def _efficiencies(found: Evidence, rows: Any = ...) -> np.ndarray:
    """The median and central 68% of M* / (f_b M_vir), shape (3, galaxies)."""
    ratios = (
        true_masses.quantiles(found["posterior"][rows], SHARES)[:, :, None]
        - found["log_mbaryon"][rows][:, None]
    )
    return 10 ** np.quantile(ratios, _INTERVAL, axis=(1, 2))


def _verdict(model: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
    cases = [_sigma(ceiling) > RARE_SIGMA, np.isnan(model + ceiling), _sigma(model) > RARE_SIGMA]
    return np.select(cases, ["beyond_haloes", "undefined", "rare"], "not_rare")


def _error_needed(tried: np.ndarray) -> float:
    """From probabilities by `TRIED_ERRORS`, the least that is ordinary: 0 if all are, and inf if none is."""
    sigma = np.minimum.accumulate(_sigma(tried))
    return float(np.interp(-ORDINARY_SIGMA, -sigma, TRIED_ERRORS, 0, np.inf)) if sigma[0] >= 0 else np.nan


def _beyond_fit(sample: Sample, model: Model) -> np.ndarray:
    low, high = model.halos.fit.calibration.z_range
    return (sample.z < low) | (sample.z > high)


def _with_units(columns: dict[str, Any]) -> Table:
    return Table(
        columns, units={c: unit for c in columns for start, unit in _UNITS.items() if c.startswith(start)}
    )


def galaxy_table(sample: Sample, found: Evidence, model: Model) -> Table:
    columns = {**sample.labels, "z": sample.z, "log_mstar": sample.log_mstar}
    ends = ("", "_lo", "_hi")
    true = true_masses.quantiles(found["posterior"], _INTERVAL).T
    columns |= {f"log_mstar_true{end}": values for end, values in zip(ends, true, strict=True)}
    columns["log_mhalo"] = found["log_mhalo"]
    columns |= {f"efficiency{end}": values for end, values in zip(ends, _efficiencies(found), strict=True)}
    columns["efficiency_observed"] = 10 ** (sample.log_mstar - np.median(found["log_mbaryon"], axis=1))
    for suffix in SUFFIXES:
        columns |= {name + suffix: found[name + suffix] for name in ("expected", "probability", "p_survey")}
        columns[f"n_sigma{suffix}"] = _sigma(found[f"p_survey{suffix}"])
        columns[f"error_needed{suffix}"] = [_error_needed(each) for each in found[f"tried{suffix}"].T]
    columns["verdict"] = _verdict(found["p_survey"], found["p_survey_ceiling"])
    columns["extrapolated"] = found["extrapolated"]
    columns["extrapolated_ceiling"] = _beyond_fit(sample, model)
    return _with_units({**columns, "err_lo": sample.errors[0], "err_hi": sample.errors[1]})


def summary_row(name: str, sample: Sample, found: Evidence, model: Model) -> dict[str, Any]:
    """The most extreme figures over the galaxies."""
    row: dict[str, Any] = {"model": name}
    for suffix in SUFFIXES:
        least = found[f"p_survey{suffix}"].min()
        row |= {f"p_survey{suffix}": least, f"n_sigma{suffix}": _sigma(least)}
    row |= {f"p_count{suffix}": found[f"least_count{suffix}"] for suffix in SUFFIXES}
    row |= {f"p_counts{suffix}": found[f"p_counts{suffix}"] for suffix in SUFFIXES}
    # Only the highest is wanted, and a mean mass in the median halo picks out the candidates.
    rough = found["posterior"] @ true_masses.GRID - np.median(found["log_mbaryon"], axis=1)
    row["efficiency"] = np.fmax.reduce(_efficiencies(found, np.argsort(-rough)[:100])[0])
    row["verdict"] = str(_verdict(*(np.minimum(row[f"p_survey{s}"], row[f"p_counts{s}"]) for s in SUFFIXES)))
    return row | {"extrapolated_ceiling": np.sum(_beyond_fit(sample, model))}


def cumulative_table(sample: Sample, found: Evidence) -> Table:
    count, volume = sample.sum_above(1, sample.log_mstar), found["volume"][sample.place]
    own_slice = np.arange(len(count)), sample.place
    columns = {
        "z_min": sample.survey.edges[sample.place],
        "z_max": sample.survey.edges[sample.place + 1],
        "volume": volume,
        "log_mstar": sample.log_mstar,
        "count": count,
        "count_as_rare": sample.sum_above(1, -found["expected"]),
        **{name + suffix: found[name + suffix] for suffix in SUFFIXES for name in ("expected", "p_count")},
        "log_n": np.log10(count / volume),
        "log_rho": np.log10(sample.sum_above(10**sample.log_mstar, sample.log_mstar) / volume),
        **{f"log_{name}": at_masses(log10(found[name]), sample.log_mstar)[own_slice] for name in _CURVES},
    }
    return _with_units(columns)[np.lexsort((-sample.log_mstar, sample.place))]


def line_tables(survey: SearchedVolume, found: Evidence) -> tuple[Table, Table]:
    """`Tension.limits` and `Tension.curves`."""
    limits, levels = {"z": survey.z}, np.log10(special.ndtr([0, -RARE_SIGMA]))
    for suffix, name in zip(SUFFIXES, ("model", "ceiling"), strict=True):
        even, rare = mass_of(log10(found[f"p_{name}"]), levels).T
        limits |= {f"log_mstar{suffix}": even, f"log_mstar{suffix}_3sigma": rare}
    limits["log_mstar_ceiling_perfect"] = mass_of(log10(found["p_ceiling_perfect"]), levels)[:, 0]
    shown = (LOG_MASS_RANGE[0] <= MASSES) & (LOG_MASS_RANGE[1] >= MASSES)
    curves = {"z_min": survey.edges[:-1, None], "z_max": survey.edges[1:, None], "log_mstar": MASSES}
    curves |= {f"log_{name}": log10(found[name]) for name in _CURVES}
    columns = (column[:, shown].ravel() for column in np.broadcast_arrays(*curves.values()))
    return _with_units(limits), _with_units(dict(zip(curves, columns, strict=True)))


def answer(sample: Sample, found: Evidence, galaxies: Table, given: dict[str, Any]) -> list[str]:
    """The verdict; the galaxies and the counts that it rests on; and the errors that would undo it."""
    lines, several = [_VERDICTS[given["verdict"]]], len(galaxies) > 1
    if given["verdict"] == "undefined":
        return lines
    rarest = galaxies[np.argmin(galaxies["p_survey"])]
    lines.append(f"The {'rarest ' * several}galaxy is {_named(rarest)}.")
    if not np.isnan(given["efficiency"]):
        row = galaxies[np.nanargmax(galaxies["efficiency"])]
        lines.append(
            f"{'It' if row.index == rarest.index else f'Another, {_named(row)},'} needs an efficiency of "
            f"{row['efficiency']:.3g} (68%: {row['efficiency_lo']:.2g} to {row['efficiency_hi']:.2g}), "
            "where 1 turns all its halo's baryons into stars."
        )
    questions = "Rare for the mass function?", "Beyond what the haloes allow?"
    for suffix, question in zip(SUFFIXES, questions, strict=True):
        word, chance = _judged(given[f"p_survey{suffix}"])
        lines.append(f"{question} {word}: the chance of a galaxy as extreme in the survey is {chance}.")
    for suffix, what in zip(SUFFIXES, ("mass function", "haloes"), strict=True) if several else ():
        expected, (word, chance) = found[f"expected{suffix}"], _judged(given[f"p_counts{suffix}"])
        count = np.minimum(sample.sum_above(1, -expected), COUNTED)
        at = np.argmin(special.gammainc(count, expected))
        low, high = sample.survey.edges[sample.place[at] :][:2]
        lines.append(
            f"Too many for the {what}? {word}: {count[at]} found at z = {low:g} to {high:g} where "
            f"{expected[at]:.2g} are expected; allowing for every count tried, the chance is {chance}."
        )
    if given["verdict"] == "rare" and rarest["extrapolated"]:
        lines.append("The mass function is extrapolated to the rarest galaxy, so it may be what is at fault.")
    for suffix, goal in zip(SUFFIXES, ("ordinary", "ordinary for the haloes"), strict=True):
        one, many = np.max(galaxies[f"error_needed{suffix}"]), _error_needed(found[f"tried_counts{suffix}"])
        needs = f"each galaxy, and {_dex(many)} for the counts," if several else "the galaxy"
        if one or (several and many):
            lines.append(f"It takes mass errors of {_dex(one)} for {needs} to be {goal} (within 2σ).")
    return lines


def _named(galaxy: Row) -> str:
    label = next((f"{key} {galaxy[key]} with " for key in ("id", "row") if key in galaxy.colnames), "")
    error = "" if np.isnan(galaxy["err_lo"]) else f" (+{galaxy['err_hi']:.2f} -{galaxy['err_lo']:.2f})"
    return f"{label}log M* = {galaxy['log_mstar']:.2f}{error} at z = {galaxy['z']:.2f}"


def _judged(probability: float) -> tuple[str, str]:
    sigma = _sigma(np.asarray(probability))
    chance = "under 1e-20 (over 9σ)" if probability < 1e-20 else f"{probability:.2g} ({sigma:.1f}σ)"
    return "Yes" if sigma > RARE_SIGMA else "Not at 3σ", chance


def _dex(error: float) -> str:
    return f"over {TRIED_ERRORS[-1]:g} dex" if np.isinf(error) else f"{error:.2f} dex"
