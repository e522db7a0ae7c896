"""Test massive galaxies against a mass function, and against the baryons of ΛCDM's haloes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np
from astropy.table import Table

import diffgal
from diffgal.cosmology import COSMOLOGICAL, Cosmology
from diffgal.errors import InputError, keyword, known_name
from diffgal.extremes import report
from diffgal.extremes.abundances import true_counts
from diffgal.extremes.evidence import Evaluation, Evidence, tried_weights, typical_error
from diffgal.extremes.report import Tension
from diffgal.extremes.sample import LOG_MASS_RANGE, Sample, SearchedVolume, from_arrays, from_catalog
from diffgal.halos import HALO_FITS, Multiplicity
from diffgal.io.catalogs import Catalog, read_catalog
from diffgal.io.formats.atomic import all_or_nothing, check_outputs
from diffgal.io.formats.suffixes import TABLE_SUFFIXES
from diffgal.io.table_stream import write_table
from diffgal.mass_functions import Kernel
from diffgal.mass_functions.parameters import Parameter
from diffgal.model import Model, resolve
from diffgal.model.model import with_fields
from diffgal.model.resolver import Resolved
from diffgal.numerics.arrays import Numeric
from diffgal.populations.slices import survey_area
from diffgal.scatter import Scatter
from diffgal.scatter.scatters import KERNELS, WIDEST

MAX_DRAWS = 2000

_BY_SIGMA_RAN = "sigma_ran errors"


def tension(
    log_mstar: Any,
    z: Numeric = None,
    *,
    area_arcmin2: float | None = None,
    area_deg2: float | None = None,
    z_edges: Numeric = None,
    err_lo: Numeric = None,
    err_hi: Numeric = None,
    own_errors: bool = True,
    model: Any = None,
    gsmf: Any = None,
    scatter: Scatter | None = None,
    cosmo: Cosmology | None = None,
    sigma_shmr: Parameter | Kernel = None,
    sigma_ran: Parameter | Kernel | str = None,
    kernel: str | None = None,
    halo_fit: str | Multiplicity | None = None,
    draws: int | None = None,
    seed: int | None = None,
    sensitivity: bool = True,
    force: bool = False,
    output: str | Path | None = None,
    summary: str | Path | None = None,
    **reading: Any,
) -> Tension:
    """How surprising these galaxies are, in a survey of this area. Computed in float64, and not traceable.

    Args:
        log_mstar, z: Observed masses (log10 Msun, Chabrier) and redshifts, shape (galaxies,). Or, alone, a
            catalogue's path or table, with `where`, `log_mstar_min` and the options of `read_catalog`.
        z_edges: The redshifts that were searched, cut into slices.
        err_lo, err_hi: Each galaxy's 68% error in dex; NaN for σ_ran. Without `own_errors` all have σ_ran.
        model: Any that `load_model` takes. The next arguments each replace a part of it.
        kernel: The shape of σ_ran: "gaussian", "student-t" or "gaussian-lorentzian".
        draws, seed: For a fit or a posterior, over which all is averaged; by default 100 draws.
        sensitivity: Whether to try other errors and halo counts too.
        force: Whether to go on although the counts are far from any mass function's.
        output, summary: Files for the result's `galaxies` and `sample`.
    """
    with all_or_nothing(), jax.enable_x64():
        check_outputs((output, TABLE_SUFFIXES), (summary, TABLE_SUFFIXES))
        survey = SearchedVolume.of(z_edges, survey_area(area_arcmin2, area_deg2))
        parts = {"sigma_shmr": sigma_shmr, "sigma_ran": _shaped(sigma_ran, kernel), "halo_fit": halo_fit}
        found = resolve(model, gsmf=gsmf, scatter=scatter, cosmo=cosmo, **parts)
        found.model.require_redshifts(survey.edges)
        if sigma_shmr is not None and (kind := found.model.given.kind) != "intrinsic":
            raise InputError(
                f"a function of {kind} masses already holds σ_SHMR; leave out {keyword('sigma_shmr')}"
            )
        notes: list[str] = []
        sample, stated = _sample(survey, log_mstar, z, (err_lo, err_hi), reading, found.model.cosmo, notes)
        sample = sample if own_errors else _without_errors(sample)
        result = _test(sample, found, _drawn(found, draws, seed), sensitivity, force, notes)

        stated |= {
            "model": found.label,
            "area_arcmin2": survey.area_arcmin2,
            "z_edges": survey.edges.tolist(),
        }
        if found.fitted:
            stated |= {"converged": bool(found.fitted.converged), "draws": draws or 100, "seed": seed or 0}
        given = parts | {
            "gsmf": gsmf,
            "sigma_ran": sigma_ran,
            "kernel": kernel,
            "own_errors": own_errors,
            "force": force,
        }
        stated |= {name: value for name, value in given.items() if isinstance(value, str | float | int)}
        stated["cosmology"] = {name: float(getattr(found.model.cosmo, name)) for name in COSMOLOGICAL}
        stated["sensitivity"] = [
            {name: row[name].item() for name in row.colnames} for row in result.sensitivity
        ]
        stated |= {"answer": list(result.answer), "notes": list(result.notes), "version": diffgal.__version__}
        for table, path in ((result.galaxies, output), (result.sample, summary)):
            table.meta.update(stated)
            if path:
                write_table(table, path)
    return result


def _shaped(width: Any, kernel: str | None) -> Any:
    """σ_ran with a kernel's shape; or that kernel with its usual widths."""
    if isinstance(width, str | Kernel) and kernel is not None:
        raise InputError(
            f"{keyword('sigma_ran')} already gives the errors' shape; leave out {keyword('kernel')}"
        )
    width, kernel = (None, width) if isinstance(width, str) else (width, kernel)
    if kernel is None:
        return width
    usual = KERNELS[known_name(kernel, KERNELS, "kernel")].kernel
    if not (width is None or callable(width) or (np.ndim(width) == 0 and 0 < width <= WIDEST["sigma_ran"])):
        raise InputError(
            f"{keyword('sigma_ran', width)} must be above 0 and at most {WIDEST['sigma_ran']} dex, "
            "with a kernel"
        )
    return usual if width is None else type(usual)(width)  # type: ignore[call-arg]


def _sample(
    survey: SearchedVolume,
    source: Any,
    z: Numeric,
    errors: Sequence[Numeric],
    reading: dict[str, Any],
    cosmo: Cosmology,
    notes: list[str],
) -> tuple[Sample, dict[str, Any]]:
    """The galaxies, and how they were read."""
    reading = {name: value for name, value in reading.items() if value is not None}
    if z is not None:
        if reading:
            raise InputError(f"{', '.join(reading)} can't be used with arrays of masses; give a catalogue")
        return from_arrays(survey, source, z, *errors), {}
    if isinstance(source, float | int | list | tuple) or (
        hasattr(source, "dtype") and not source.dtype.names
    ):
        raise InputError("give the galaxies' redshifts z after their masses, or a catalogue alone")
    where, least = reading.pop("where", None), reading.pop("log_mstar_min", LOG_MASS_RANGE[0])
    if any(error is not None for error in errors) or (reading and isinstance(source, Catalog)):
        raise InputError(
            "a catalogue gives its own errors (see error_columns), and one that is read takes no options"
        )
    read = source if isinstance(source, Catalog) else read_catalog(source, cosmo=cosmo, **reading)
    stated = {"catalog": read.name, "read_as": read.settings, "where": where or [], "log_mstar_min": least}
    return from_catalog(survey, read, where, least, notes), stated


def _without_errors(sample: Sample) -> Sample:
    return replace(sample, errors=np.full_like(sample.errors, np.nan))


def _drawn(found: Resolved, draws: int | None, seed: int | None) -> list[Model]:
    """The models to average over; none if the model is all there is."""
    if draws is None and seed is None and (found.fitted is None or "gsmf" in found.replaced):
        return []
    draws = 100 if draws is None else draws
    if not 1 <= draws <= MAX_DRAWS:
        raise InputError(f"can't average over {draws} draws; ask for 1 to {MAX_DRAWS}")
    stacked = found.draws(draws, seed or 0)
    return [jax.tree.map(itemgetter((index, ...)), stacked) for index in range(draws)]


def _test(
    sample: Sample, found: Resolved, drawn: list[Model], sensitivity: bool, force: bool, notes: list[str]
) -> Tension:
    model, z = found.model, sample.survey.z
    if model.given.kind == "observed":
        # Deconvolved once, for the true masses and for every error but the one that the function holds.
        model = with_fields(model, true=model.mass_function("true"))
        notes.append(
            "the mass function is of observed masses, so σ_ran is removed before other errors are added"
        )
    true, weights = true_counts(model, z), tried_weights(sample)
    central = Evaluation(sample, model, true)
    if not force:
        central.require_plausible_counts()
    evidence: Evidence = {}
    for each in (Evaluation(sample, draw, true_counts(draw, z)) for draw in drawn) if drawn else [central]:
        entries = each.galaxies | each.with_other_errors(weights) | each.curves()
        evidence = {key: evidence.get(key, 0) + entry / max(len(drawn), 1) for key, entry in entries.items()}
    prior = model.true if model.given.kind == "observed" else model.given
    evidence["extrapolated"] = np.asarray(prior.extrapolated(sample.log_mstar, sample.z))  # type: ignore[union-attr]

    rows = [report.summary_row("as given", sample, evidence, model)]
    for name, galaxies, other in _variants(sample, model):
        # A σ_ran that was asked for has its effect here, even if every galaxy has an error of its own.
        if sensitivity or (name == _BY_SIGMA_RAN and "sigma_ran" in found.replaced):
            again = Evaluation(galaxies, other, true, other.scatter is model.scatter).galaxies
            rows.append(report.summary_row(name, galaxies, again, other))
    galaxies, summaries = report.galaxy_table(sample, evidence, model), Table(rows)
    limits, curves = report.line_tables(sample.survey, evidence)
    limits.meta["error"] = curves.meta["error"] = typical_error(sample)
    answer = report.answer(sample, evidence, galaxies, rows[0]) + _grounds(sample, found, rows)
    notes += _warnings(galaxies, found, evidence)
    return Tension(
        tuple(answer),
        galaxies,
        report.cumulative_table(sample, evidence),
        summaries,
        limits,
        curves,
        tuple(notes),
    )


def _variants(sample: Sample, model: Model) -> Iterator[tuple[str, Sample, Model]]:
    """Other errors in place of every galaxy's, and then other haloes."""
    plain = _without_errors(sample)
    if sample.quoted.any():
        yield _BY_SIGMA_RAN, plain, model
    for name, width in {"no": 0.0, **{name: usual.sigma_ran for name, usual in KERNELS.items()}}.items():
        yield f"{name} errors", plain, model.replace(scatter=replace(model.scatter, sigma_ran=width))
    for name, fit in HALO_FITS.items():
        yield f"{name} haloes", sample, model.replace(halos=replace(model.halos, fit=fit))


def _grounds(sample: Sample, found: Resolved, rows: list[dict[str, Any]]) -> list[str]:
    """What the answer rests on, in words."""
    middle, own, edges = float(np.median(sample.z)), sample.quoted.sum(), sample.survey.edges
    sigma_ran = f"σ_ran ({float(found.model.scatter.ran(middle)):.2f} dex rms at z = {middle:.3g})"
    errors = (
        "the quoted errors"
        if sample.quoted.all()
        else f"the quoted errors of {own} galaxies and otherwise {sigma_ran}"
    )
    lines = [
        f"This is for {errors if own else sigma_ran}, in {sample.survey.area_arcmin2:g} arcmin^2 from "
        f"z = {edges[0]:g} to {edges[-1]:g} (model: {found.label})."
    ]
    lines += [
        f"With {sigma_ran} as the error instead, the rarest is at {row['n_sigma']:.1f}σ, or "
        f"{row['n_sigma_ceiling']:.1f}σ for the haloes, and the efficiency is {row['efficiency']:.3g}."
        for row in rows
        if row["model"] == _BY_SIGMA_RAN
    ]
    if found.fitted and not found.fitted.converged:
        lines.append("That model did not converge, so none of this can be trusted.")
    return lines


def _warnings(galaxies: Table, found: Resolved, evidence: Evidence) -> Iterator[str]:
    if found.fitted and not found.fitted.converged:
        yield "the fit or posterior did not converge, so nothing that rests on it can be trusted"
    if found.fitted:
        yield "if it was fitted to these galaxies, the mass function can't show that they are ordinary"
    if np.any(evidence["expected"] > 1.1 * evidence["expected_ceiling"]):
        yield "the mass function has more such galaxies than the haloes allow; trust the ceiling"
    for column, what in (("extrapolated", "mass function"), ("extrapolated_ceiling", "halo mass function")):
        if count := galaxies[column].sum():
            yield f"the {what} is extrapolated for {count} of the galaxies"
    if count := np.isnan(galaxies["log_mstar_true"]).sum():
        yield f"{count} galaxies have no true mass, since with errors so wide they could be any dwarf"
