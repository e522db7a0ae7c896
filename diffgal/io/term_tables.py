"""Read the measurements that tell σ_SHMR from σ_ran, as likelihood terms."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.errors import InputError, known_name
from diffgal.halos.definitions import definition_name
from diffgal.inference.terms import GalaxyBias, LensingMasses, MassPairs, MeasuredRandomError, Term, lensing
from diffgal.inference.terms.checks import REDSHIFTS, STELLAR_MASSES
from diffgal.inference.terms.mass_pairs import LIMIT_ERROR, MIN_PAIRS
from diffgal.io.row_filter import parse_conditions, rows_where
from diffgal.io.term_fields import Fields, KnownLayout
from diffgal.mass_functions.conventions import cosmology_shifts, imf_shift
from diffgal.mass_functions.rp25 import PUBLISHED
from diffgal.numerics.arrays import LN10

_PAIR_SUMMARY = KnownLayout(
    "the spread of mass pairs by redshift",
    {"z_min": "zlo", "z_max": "zhi", "count": "n", "nmad": "nmad_diff"},
    {},
)
_ZFOURGE = KnownLayout(
    "ZFOURGE matched to 3D-HST",
    {"log_mstar_1": "logmstar", "log_mstar_2": "logmstar_3dhst"},
    {"where": "use_3dhst & n_match == 1"},
)
_MANDELBAUM = KnownLayout(
    "Mandelbaum et al. (2016), with the stellar masses logMs_eff",
    {
        "colour": "colour",
        "log_mstar": "logMs_eff",
        "log_mhalo": "logM200m_hinv",
        "log_mhalo_err_hi": "ep",
        "log_mhalo_err_lo": "em",
    },
    {"z": 0.1, "definition": "200m", "halo_unit": "Msun/h", "imf": "Chabrier", "h": 0.673, "omega_m": 0.315},
)
# Which error is the lower is not known, and does not matter: they are averaged.
_PAQUEREAU = KnownLayout(
    "Paquereau et al. (2025), whose biases come from halo-occupation fits",
    {"log_mstar": "logmstar_threshold", "bias_err_lo": "err_row3", "bias_err_hi": "err_row4"},
    {"imf": "Chabrier", "h": 0.7},
)

_COLOURS = {"red": 1, "quiescent": 1, "blue": -1, "star_forming": -1, "star-forming": -1, "all": 0}
# A normal sample's NMAD has this fractional error, over the square root of its size.
_NMAD_ERROR = 1.166
_FRACTION = (0.0, 1.0)


def _pair_summary(fields: Fields) -> list[np.ndarray]:
    z_min, z_max = (fields.numbers(key, REDSHIFTS) for key in ("z_min", "z_max"))
    if (z_min > z_max).any():
        raise InputError(
            f"{fields.where}, row {np.argmax(z_min > z_max) + 1}: z_min is above z_max; swap them"
        )
    return [z_min, z_max, fields.numbers("count", (MIN_PAIRS, 1e9)), fields.numbers("nmad", (0.001, 2.0))]


def _sigma_ran(fields: Fields, cosmo: Cosmology) -> Term:
    log_mstar = fields.numbers("log_mstar", STELLAR_MASSES, 10.0)
    if "nmad" in fields and "sigma" not in fields:
        z_min, z_max, count, nmad = _pair_summary(fields)
        fields.note("nmad / √2 is taken as a lower limit on σ_ran")
        sigma = nmad / math.sqrt(2)
        error = sigma * np.hypot(_NMAD_ERROR / np.sqrt(count), LIMIT_ERROR)
        return MeasuredRandomError((z_min + z_max) / 2, sigma, error, True, log_mstar)
    return MeasuredRandomError(
        fields.numbers("z", REDSHIFTS),
        fields.numbers("sigma", (0.001, 1.0)),
        fields.numbers("sigma_err", (1e-4, 1.0)),
        fields.flags("lower_limit"),
        log_mstar,
    )


def _mass_pairs(fields: Fields, cosmo: Cosmology) -> Term:
    correlation = fields.number("correlation", (0.0, 0.99)) if "correlation" in fields else None
    if correlation is None:
        fields.note("the two estimates may share errors, so they are a lower limit on σ_ran")
    if "nmad" in fields:
        log_mstar = fields.numbers("log_mstar", STELLAR_MASSES, 10.0)
        z_min, z_max, count, nmad = _pair_summary(fields)
        return MassPairs(z_min, z_max, count, nmad, log_mstar, correlation=correlation)
    z, first, second = (fields.numbers(key, None) for key in ("z", "log_mstar_1", "log_mstar_2"))
    where = fields.setting("where")
    used = rows_where(fields.table, parse_conditions([where] if where else []), fields.where)
    used &= (z >= REDSHIFTS[0]) & (z <= REDSHIFTS[1]) & (np.minimum(first, second) > 4)
    used &= np.maximum(first, second) < 14
    used[used] = first[used] + second[used] > 2 * fields.number("log_mstar_min", (0.0, 13.0), 0.0)
    if used.sum() < MIN_PAIRS:
        raise InputError(
            f"{fields.where}: {used.sum()} rows pass the cuts with a redshift and two masses in log10 Msun; "
            f"at least {MIN_PAIRS} are needed"
        )
    fields.note(f"{used.sum()} of {len(z)} rows pass the cuts with a redshift and both masses")
    return MassPairs.from_galaxies(z[used], first[used], second[used], correlation=correlation)


def _stellar_masses(fields: Fields, z: np.ndarray, cosmo: Cosmology) -> np.ndarray:
    """Chabrier, and in the model's cosmology."""
    published = (fields.number("h", (0.4, 1.0)), fields.number("omega_m", (0.1, 1.0), 0.3))
    shift = cosmology_shifts(z, z, published, (float(cosmo.h), float(cosmo.omega_m)))[0]
    return fields.numbers("log_mstar", STELLAR_MASSES) + fields.word("imf", imf_shift) + shift


def _errors(fields: Fields, key: str, most: float) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper offsets."""
    asymmetric = f"{key}_err_lo" in fields or f"{key}_err_hi" in fields
    low, high = (f"{key}_err_lo", f"{key}_err_hi") if asymmetric else (f"{key}_err",) * 2
    return fields.numbers(low, (1e-4, most)), fields.numbers(high, (1e-4, most))


def _quiescent_fraction(log_mstar: np.ndarray, z: float) -> np.ndarray:
    observed = PUBLISHED["rp25-observed"]
    with jax.enable_x64():
        quiescent, every = (np.asarray(part.log_phi(log_mstar, z)) for part in (observed.quiescent, observed))
    return np.clip(10 ** (quiescent - every), 0.02, 0.98)


def _lensing(fields: Fields, cosmo: Cosmology) -> Term:
    z = fields.numbers("z", lensing.REDSHIFTS)
    log_mstar = _stellar_masses(fields, z, cosmo)
    unit = fields.word("halo_unit", lambda text: known_name(text, ("Msun", "Msun/h"), "unit"))
    # Lensing masses go as 1/h.
    h = 1.0 if unit == "Msun/h" else fields.number("h", (0.4, 1.0))
    log_mhalo = fields.numbers("log_mhalo", lensing.HALO_MASSES) + math.log10(h / float(cosmo.h))
    # Their errors are nearer to symmetric in the mass than in its logarithm.
    low, high = _errors(fields, "log_mhalo", 5.0)
    rows = np.column_stack([log_mstar, log_mhalo, (10**high - 10**-low) / 2])

    cells = fields.texts("color" if "color" in fields else "colour", "all").tolist()
    colour = np.array([_COLOURS[known_name(cell, _COLOURS, f"colour in {fields.where}:")] for cell in cells])
    if colour.any() and "red_fraction" not in fields:
        fields.note("with no red_fraction, the colours are mixed by the quiescent fraction of rp25-observed")
    order = np.argsort(log_mstar)
    parts = []
    for shell in np.unique(z):
        red, blue, both = (order[(colour[order] == sign) & (z[order] == shell)] for sign in (1, -1, 0))
        if not len(red) + len(blue):
            mixed: tuple[Any, ...] = (log_mstar[both], log_mhalo[both], rows[both, 2] / LN10, 0.0)
        elif len(both):
            raise InputError(f"{fields.where}: 'all' counts the red and blue rows again; keep one set")
        else:
            given = fields.numbers("red_fraction", _FRACTION) if "red_fraction" in fields else None
            fraction = _quiescent_fraction(log_mstar[red], shell) if given is None else given[red]
            mixed = lensing.mix_colours(rows[red], rows[blue], fraction, fields.where)
        parts.append(np.array(np.broadcast_arrays(shell, *mixed)))
    z, log_mstar, log_mhalo, error, shared = np.concatenate(parts, axis=1)
    definition, extra = fields.word("definition", definition_name), _extra_errors(fields)
    return LensingMasses(z, log_mstar, log_mhalo, error, definition=definition, shared=shared, **extra)


def _extra_errors(fields: Fields) -> dict[str, Any]:
    keys = ("floor", "shell_error", "calibration")
    return {key: fields.number(key, _FRACTION) for key in keys if key in fields}


def _bias(fields: Fields, cosmo: Cosmology) -> Term:
    z = fields.numbers("z", REDSHIFTS)
    error = np.mean(_errors(fields, "bias", 50.0), axis=0)
    rows = np.array([z, _stellar_masses(fields, z, cosmo), fields.numbers("bias", (0.3, 50.0)), error])
    last = fields.number("z_limit", REDSHIFTS, 8.0)
    if (z > last).all():
        raise InputError(f"{fields.where}: every row is beyond z = {last:g}; raise --term-set bias.z_limit")
    if (z > last).any():
        fields.note(f"left out {np.sum(z > last)} rows beyond z = {last:g} (--term-set bias.z_limit=Z)")
    rows = rows[:, z <= last]
    return GalaxyBias(*rows[:, np.lexsort(rows[1::-1])], **_extra_errors(fields))


_SUMMARY_KEYS = "z_min z_max count nmad log_mstar"
_CONVERTED_KEYS = "z log_mstar imf h omega_m floor calibration"
_READERS: dict[str, tuple[Callable[[Fields, Cosmology], Term], str, list[KnownLayout]]] = {
    "sigma_ran": (_sigma_ran, f"z sigma sigma_err lower_limit {_SUMMARY_KEYS}", [_PAIR_SUMMARY]),
    "mass_pairs": (
        _mass_pairs,
        f"z log_mstar_1 log_mstar_2 correlation where log_mstar_min {_SUMMARY_KEYS}",
        [_PAIR_SUMMARY, _ZFOURGE],
    ),
    "lensing": (
        _lensing,
        f"{_CONVERTED_KEYS} log_mhalo log_mhalo_err log_mhalo_err_lo log_mhalo_err_hi definition halo_unit "
        "colour color red_fraction",
        [_MANDELBAUM],
    ),
    "bias": (
        _bias,
        f"{_CONVERTED_KEYS} bias bias_err bias_err_lo bias_err_hi shell_error z_limit",
        [_PAQUEREAU],
    ),
}


def read_terms(
    sigma_ran: Any = None,
    mass_pairs: Any = None,
    lensing: Any = None,
    bias: Any = None,
    cosmo: Cosmology | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    note: Callable[[str], None] = lambda line: None,
) -> list[Term]:
    """One term for each table given: a path, or whatever else `read_table` reads.

    Args:
        cosmo: The cosmology to convert masses to.
        settings: What a table leaves out or names otherwise, as a value or a column's name:
            `{"lensing.z": 0.15, "mass_pairs.log_mstar_2": "lmass_b"}`.
        note: Is told, a line at a time, what was assumed and left out; `print`, for one.
    """
    sources = {"sigma_ran": sigma_ran, "mass_pairs": mass_pairs, "lensing": lensing, "bias": bias}
    by_term: dict[str, dict[str, Any]] = {name: {} for name in sources}
    for setting, value in (settings or {}).items():
        name, _, key = setting.replace("-", "_").partition(".")
        if sources[name := known_name(name, sources, "term")] is None:
            raise InputError(f"the setting {setting} has no table; give a {name} table too")
        by_term[name][key] = value
    return [
        read(Fields(sources[name], name, keys.split(), by_term[name], layouts, note), as_cosmology(cosmo))
        for name, (read, keys, layouts) in _READERS.items()
        if sources[name] is not None
    ]
