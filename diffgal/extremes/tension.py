"""Test massive galaxies against a mass function, and against the baryons of ΛCDM's haloes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np
from astropy.table import Table
from scipy import special

from diffgal.calibration import beyond
from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.errors import InputError, known_name
from diffgal.extremes import true_masses
from diffgal.extremes.abundances import MASSES, Survey, at_masses, log10, mass_of
from diffgal.extremes.evidence import SHARES, Sample, weigh
from diffgal.halos import HALO_FITS, HaloMassFunction, Multiplicity
from diffgal.mass_functions import Kernel, MassFunction, named_gsmf
from diffgal.mass_functions.parameters import Parameter
from diffgal.model import load_result, names_a_file
from diffgal.numerics.arrays import Numeric, as_float
from diffgal.populations.slices import slice_index
from diffgal.scatter import Scatter, deconvolve
from diffgal.scatter.scatters import KERNELS

MAX_GALAXIES, MAX_SLICES, MAX_DRAWS = 1000, 20, 2000
LOG_MASS_RANGE, MAX_REDSHIFT = (6.0, 13.5), 25.0
THREE_SIGMA = float(special.ndtr(-3.0))

_WIDEST_SLICE = 1.5
_INTERVAL = special.ndtr(np.array([0.0, -1.0, 1.0]))


@dataclass(frozen=True)
class Tension:
    """What `tension` found, as astropy tables. docs/tension.md defines every column.

    Attributes:
        galaxies: A row for each galaxy, in the order given.
        sample: A row for each galaxy, by slice and falling mass: the number and mass density down to it.
        sensitivity: The rarest galaxy's significance, as given and for other errors and halo counts.
        limits: By redshift, the masses that the whole survey reaches at even odds and at 3σ.
        curves: By slice and mass, the model's and the ceiling's number and mass density.
        notes: What was assumed, and what can't be trusted.
    """

    galaxies: Table
    sample: Table
    sensitivity: Table
    limits: Table
    curves: Table
    notes: tuple[str, ...]


def tension(
    log_mstar: Numeric,
    z: Numeric,
    *,
    area_arcmin2: float,
    z_edges: Numeric = None,
    err_lo: Numeric = math.nan,
    err_hi: Numeric = None,
    gsmf: Any = "rp25-intrinsic",
    sigma_shmr: Parameter = None,
    sigma_ran: Parameter | Kernel | str = None,
    halo_fit: str | Multiplicity = "tinker-behroozi",
    cosmo: Cosmology | None = None,
    draws: int = 100,
    seed: int = 0,
    sensitivity: bool = True,
) -> Tension:
    """How surprising these galaxies are, in a survey of this area. Computed in float64, and not traceable.

    Args:
        log_mstar, z: Observed masses (log10 Msun, Chabrier) and redshifts, shape (galaxies,).
        z_edges: The redshifts that were searched, cut into slices. By default they span the galaxies.
        err_lo, err_hi: Each galaxy's 68% error in dex, for its true mass; NaN to use σ_ran. Counts use σ_ran.
        gsmf: A mass function or its name; or a fit or posterior, or its path, over which all is averaged.
        sigma_shmr, sigma_ran: By default the fit's or posterior's, or else RP25's. `sigma_ran` may be a
            `Kernel`, or "gaussian", "student-t" or "gaussian-lorentzian".
        halo_fit: As for `HaloMassFunction`.
        draws, seed: For a fit or posterior.
        sensitivity: Whether to try other errors and halo counts too.
    """
    notes: list[str] = []
    sample = _sample(
        log_mstar, z, (err_lo, err_lo if err_hi is None else err_hi), z_edges, area_arcmin2, notes
    )
    if not 1 <= draws <= MAX_DRAWS:
        raise InputError(f"can't average over {draws} draws; ask for 1 to {MAX_DRAWS}")
    with jax.enable_x64():
        central, drawn = _models(gsmf, cosmo, draws, seed, sample.z, notes)
        widths = _widths(sigma_shmr, sigma_ran)
        if widths and len(drawn) > 1:
            notes.append("the widths given replace those that the mass function was fitted with")
        models = [
            (function, replace(scatter, **widths), HaloMassFunction(universe, fit=halo_fit))
            for function, scatter, universe in (central, *drawn)
        ]
        function, scatter, halos = models[0]
        middle = float(np.median(sample.z))
        notes.append(
            f"at z = {middle:.3g}, σ_ran is {float(scatter.ran(middle)):.2f} dex rms and σ_SHMR "
            f"{float(scatter.shmr(middle)):.2f} dex; the verdict rests on them (--sigma-ran, --sigma-shmr)"
        )
        prior = deconvolve(function, scatter, kind="true") if function.kind == "observed" else None
        found: dict[str, np.ndarray] = {}
        for model in models[1:]:
            found = {key: found.get(key, 0) + x for key, x in weigh(sample, *model, prior).items()}
        found = {key: total / len(drawn) for key, total in found.items()}
        if np.any(found["expected"] > 1.1 * found["expected_ceiling"]):
            notes.append("the mass function has more such galaxies than the haloes allow; trust the ceiling")
        galaxies = _galaxies(sample, found, prior or function, halos)
        rows = [_summary("as given", sample, found, halos)]
        for name, errors, others in _variants(sample, scatter, halos) if sensitivity else ():
            rows.append(_summary(name, sample, weigh(sample, function, errors, others, prior), others))
    return Tension(
        galaxies, _cumulative(sample, found), Table(rows), *_lines(sample.survey, found), tuple(notes)
    )


def _sample(
    log_mstar: Numeric,
    z: Numeric,
    errors: tuple[Numeric, Numeric],
    z_edges: Numeric,
    area: float,
    notes: list[str],
) -> Sample:
    given = [np.atleast_1d(np.asarray(as_float(values), float)) for values in (log_mstar, z, *errors)]
    if any(values.ndim > 1 for values in given) or len({len(values) for values in given} - {1}) > 1:
        raise InputError(f"give masses, redshifts and errors of one length, not {[x.shape for x in given]}")
    log_mstar, z, *errors_ = np.broadcast_arrays(*given)
    if not 1 <= len(z) <= MAX_GALAXIES:
        raise InputError(f"the test takes 1 to {MAX_GALAXIES} galaxies, not {len(z)}; keep the most massive")
    for name, values, (low, high) in (("log_mstar", log_mstar, LOG_MASS_RANGE), ("z", z, (0, MAX_REDSHIFT))):
        for value in values[~((values >= low) & (values <= high))][:1]:
            raise InputError(
                f"a galaxy has {name} = {value:g}, not {low:g} to {high:g}; correct or remove it"
            )
    if (np.array(errors_) < 0).any():
        raise InputError("a mass error is negative; give both as positive offsets in dex")
    if z_edges is None:
        low, high = math.floor(2 * z.min()) / 2, min(math.floor(2 * z.max()) / 2 + 0.5, MAX_REDSHIFT + 0.5)
        z_edges = np.linspace(low, high, math.ceil((high - low) / _WIDEST_SLICE) + 1)
        notes.append(
            f"the search is taken to span z = {low:g} to {high:g}, as the galaxies do; a wider one makes "
            "them less rare, so give its true z edges"
        )
    place, edges = slice_index(z, z_edges), np.asarray(z_edges, float)
    if len(edges) > MAX_SLICES + 1 or edges[-1] > MAX_REDSHIFT + 0.5:
        raise InputError(f"give at most {MAX_SLICES} slices, up to z = {MAX_REDSHIFT:g}")
    if (place < 0).any():
        raise InputError(
            f"a galaxy at z = {z[place < 0][0]:g} is outside the z edges; widen them or remove it"
        )
    return Sample(Survey.of(edges, area), z, log_mstar, np.array(errors_), place)


_Model = tuple[MassFunction, Scatter, Cosmology]


def _models(
    source: Any, cosmo: Cosmology | None, draws: int, seed: int, z: np.ndarray, notes: list[str]
) -> tuple[_Model, list[_Model]]:
    """The central model, and those to average over."""
    if isinstance(source, str | Path):
        source = load_result(source) if names_a_file(source) else named_gsmf(str(source), cosmo)
    if isinstance(source, MassFunction) and source.kind != "halo":
        if source.kind == "observed":
            notes.append("an observed mass function is counted as it stands, and deconvolved for true masses")
        model = (source, Scatter(), as_cosmology(cosmo))
        return model, [model]
    if not hasattr(source, "component_draws"):
        raise InputError(
            "gsmf must be a stellar mass function, a fit or a posterior, or a name or path of one"
        )
    if cosmo is not None:
        raise InputError("a fit or a posterior has its own cosmology; leave out cosmo")
    if hasattr(source, "model_draws"):
        source.model.require_redshifts(z)
    if not source.converged:
        notes.append("the fit or posterior did not converge, so nothing that rests on it can be trusted")
    stacked = source.component_draws(draws, seed)
    drawn = [jax.tree.map(itemgetter((index, ...)), stacked) for index in range(draws)]
    return (source.gsmf, source.scatter, source.cosmo), drawn


def _widths(sigma_shmr: Parameter, sigma_ran: Parameter | Kernel | str) -> dict[str, Any]:
    if isinstance(sigma_ran, str):
        sigma_ran = KERNELS[known_name(sigma_ran, KERNELS, "kernel")].sigma_ran
    widths = {"sigma_shmr": sigma_shmr, "sigma_ran": sigma_ran}
    for name, width in widths.items():
        numeric = not (width is None or callable(width) or isinstance(width, Kernel))
        if numeric and (np.ndim(width) or not 0 <= width <= 1.5):
            raise InputError(f"{name} = {width} must be one width from 0 to 1.5 dex")
    return {name: width for name, width in widths.items() if width is not None}


def _variants(
    sample: Sample, scatter: Scatter, halos: HaloMassFunction
) -> Iterator[tuple[str, Scatter, HaloMassFunction]]:
    errors: dict[str, Any] = {"no errors": 0.0}
    if (quoted := sample.errors[np.isfinite(sample.errors)]).size:
        errors[f"quoted {np.median(quoted):.2f} dex errors"] = float(np.median(quoted))
    errors |= {f"{name} errors": standard.sigma_ran for name, standard in KERNELS.items()}
    for name, width in errors.items():
        yield name, replace(scatter, sigma_ran=width), halos
    for name in HALO_FITS:
        yield f"{name} haloes", scatter, HaloMassFunction(halos.cosmo, fit=name)


def _sigma(probability: np.ndarray) -> np.ndarray:
    """One-sided, and zero for anything likelier than not."""
    return np.maximum(-special.ndtri(probability), 0) + 0.0


def _efficiencies(found: dict[str, np.ndarray]) -> np.ndarray:
    """The median and central 68% of M* / (f_b M_vir), shape (3, galaxies)."""
    ratios = true_masses.quantiles(found["posterior"], SHARES)[:, :, None] - found["log_mbaryon"][:, None]
    return 10 ** np.quantile(ratios, _INTERVAL, axis=(1, 2))


def _verdict(model: np.ndarray, ceiling: np.ndarray) -> np.ndarray:
    cases = [ceiling < THREE_SIGMA, np.isnan(model + ceiling), model < THREE_SIGMA]
    return np.select(cases, ["beyond_haloes", "undefined", "rare"], "not_rare")


def _beyond_fit(sample: Sample, halos: HaloMassFunction) -> np.ndarray:
    return np.asarray(beyond(as_float(sample.z), halos.calibration.z_range))


def _galaxies(
    sample: Sample, found: dict[str, np.ndarray], gsmf: MassFunction, halos: HaloMassFunction
) -> Table:
    columns = {"z": sample.z, "log_mstar": sample.log_mstar}
    ends = ("", "_lo", "_hi")
    true = true_masses.quantiles(found["posterior"], _INTERVAL).T
    columns |= {f"log_mstar_true{end}": values for end, values in zip(ends, true, strict=True)}
    columns["log_mhalo"] = found["log_mhalo"]
    columns |= {f"efficiency{end}": values for end, values in zip(ends, _efficiencies(found), strict=True)}
    columns["efficiency_observed"] = 10 ** (sample.log_mstar - np.median(found["log_mbaryon"], axis=1))
    for suffix in ("", "_ceiling"):
        columns |= {name + suffix: found[name + suffix] for name in ("expected", "probability", "p_survey")}
        columns[f"n_sigma{suffix}"] = _sigma(found[f"p_survey{suffix}"])
    columns["verdict"] = _verdict(found["p_survey"], found["p_survey_ceiling"])
    columns["extrapolated"] = np.asarray(gsmf.extrapolated(sample.log_mstar, sample.z))
    columns["extrapolated_ceiling"] = _beyond_fit(sample, halos)
    return _with_units({**columns, "err_lo": sample.errors[0], "err_hi": sample.errors[1]})


def _summary(
    name: str, sample: Sample, found: dict[str, np.ndarray], halos: HaloMassFunction
) -> dict[str, Any]:
    """The most extreme figures over the galaxies."""
    model, ceiling = found["p_survey"].min(), found["p_survey_ceiling"].min()
    return {
        "model": name,
        "p_survey": model,
        "n_sigma": _sigma(model),
        "p_survey_ceiling": ceiling,
        "n_sigma_ceiling": _sigma(ceiling),
        "p_count": found["p_count"].min(),
        "p_count_ceiling": found["p_count_ceiling"].min(),
        "efficiency": _efficiencies(found)[0].max(),
        "verdict": str(_verdict(model, ceiling)),
        "extrapolated_ceiling": np.sum(_beyond_fit(sample, halos)),
    }


def _densities(found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """By slice and mass."""
    suffixes = {"_model": "", "_ceiling": "_ceiling", "_ceiling_perfect": "_perfect"}
    tables = {"log_n": "slice", "log_rho": "density"}
    return {a + b: log10(found[tables[a] + suffixes[b]]) for a in tables for b in suffixes}


def _cumulative(sample: Sample, found: dict[str, np.ndarray]) -> Table:
    count, volume = sample.sum_above(1, sample.log_mstar), found["volume"][sample.place]
    columns = {
        "z_min": sample.survey.edges[sample.place],
        "z_max": sample.survey.edges[sample.place + 1],
        "volume": volume,
        "log_mstar": sample.log_mstar,
        "count": count,
        **{name: found[name] for name in ("expected", "p_count", "expected_ceiling", "p_count_ceiling")},
        "log_n": np.log10(count / volume),
        "log_rho": np.log10(sample.sum_above(10**sample.log_mstar, sample.log_mstar) / volume),
        **{name: at_masses(rows[sample.place], sample.log_mstar) for name, rows in _densities(found).items()},
    }
    return _with_units(columns)[np.lexsort((-sample.log_mstar, sample.place))]


def _lines(survey: Survey, found: dict[str, np.ndarray]) -> tuple[Table, Table]:
    limits = {"z": survey.z}
    for suffix in ("", "_ceiling"):
        even, rare = mass_of(log10(found[f"p_table{suffix}"]), np.log10([0.5, THREE_SIGMA])).T
        limits |= {f"log_mstar{suffix}": even, f"log_mstar{suffix}_3sigma": rare}
    even_odds = np.log10([math.log(2) / found["volume"].sum()])
    limits["log_mstar_ceiling_perfect"] = mass_of(log10(found["perfect"]), even_odds)[:, 0]
    shown = (LOG_MASS_RANGE[0] <= MASSES) & (LOG_MASS_RANGE[1] >= MASSES)
    grid = {"z_min": survey.edges[:-1, None], "z_max": survey.edges[1:, None], "log_mstar": MASSES}
    shape = found["slice"].shape
    curves = {
        name: np.broadcast_to(x, shape)[:, shown].ravel() for name, x in (grid | _densities(found)).items()
    }
    return _with_units(limits), _with_units(curves)


def _with_units(columns: dict[str, np.ndarray]) -> Table:
    units = {
        "log_m": "dex(solMass)",
        "log_n": "dex(Mpc-3)",
        "log_rho": "dex(solMass Mpc-3)",
        "err_": "dex",
        "volume": "Mpc3",
    }
    return Table(
        columns, units={c: unit for c in columns for start, unit in units.items() if c.startswith(start)}
    )
