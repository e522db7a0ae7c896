"""Turn the columns of a mass function table into bins, still in their published IMF and cosmology."""

import re
import unicodedata
from dataclasses import dataclass, field

import numpy as np

from diffgal.errors import InputError
from diffgal.io.formats.cells import flags, texts, words
from diffgal.io.measurements.columns import RoleColumns
from diffgal.io.measurements.layouts import population_name

_ONE_SIGMA = 0.8413447460685429

# Some compilers nudge an error to 0.999999 φ so that its logarithm exists; that interval reaches zero too.
_REACHES_ZERO = 1e-5

_NOT_NUMBERS = {"survey", "population", "z", "z_range", "upper_limit", "lower_limit", "eddington_corrected"}


@dataclass
class Bins:
    """The columns of `Measurements`, with each row's origin, and why it can't be used ("" if it can)."""

    columns: dict[str, np.ndarray]
    origins: list[str]
    causes: np.ndarray
    notes: list[str] = field(default_factory=list)


def _redshift_range(cell: str) -> tuple[float, float]:
    ends = [float(end.replace(",", ".")) for end in re.findall(r"\d+(?:\.\d+|,\d+(?![.\d]))?|\.\d+", cell)]
    return (ends[0], ends[1]) if len(ends) == 2 and re.search(r"[<–:z-]", cell) else (np.nan, np.nan)


def _redshifts(table: RoleColumns) -> tuple[np.ndarray, np.ndarray]:
    if "z_min" in table and "z_max" in table:
        return table["z_min"], table["z_max"]
    if "z_min" in table or "z_max" in table:
        table.lack("z_max" if "z_min" in table else "z_min")
    if "z_range" in table or "z" in table:
        role = "z_range" if "z_range" in table else "z"
        if table.columns[role].dtype.kind == "U":
            low, high = np.array([_redshift_range(cell) for cell in texts(table.columns[role]).tolist()]).T
            if np.isfinite(low).any():
                return low, high
        half = table["z_width"] / 2 if "z_width" in table else 0
        return table[role] - half, table[role] + half
    if "redshift" not in table.layout:
        table.lack("redshifts", "give them with --redshift LOW,HIGH, or ")
    low, high = (np.full(len(table.rows), end) for end in table.layout["redshift"])
    return low, high


def _log_masses(table: RoleColumns) -> np.ndarray:
    role = next((role for role in ("log_mstar", "mstar", "log_mstar_min") if role in table), None)
    if role is None or (role == "log_mstar_min" and "log_mstar_max" not in table):
        table.lack("stellar masses")
    name, scale = table.columns[role].name, table.scale(role, "solMass")
    if role == "mstar":
        mass = table[role] * scale
        table.refuse(
            mass < 100, role, f"is too small for Msun; if it is log10, give --columns log_mstar={name}"
        )
        return np.log10(mass)
    log_mass = table[role] if role == "log_mstar" else (table[role] + table["log_mstar_max"]) / 2
    log_mass = log_mass + np.log10(scale)
    table.refuse(
        log_mass > 15, role, f"is too large for log10; if it is in Msun, give --columns mstar={name}"
    )
    table.refuse(log_mass < 2, role, "is not log10 of a galaxy's mass in Msun; correct it, or --columns")
    return log_mass


def _widths(table: RoleColumns) -> np.ndarray | None:
    if "bin_width" in table:
        return table["bin_width"]
    if "half_width" in table:
        return 2 * table["half_width"]
    if "log_mstar_min" in table and "log_mstar_max" in table:
        return table["log_mstar_max"] - table["log_mstar_min"]
    return np.full(len(table.rows), table.layout["bin_width"]) if "bin_width" in table.layout else None


def _spacings(table: RoleColumns, log_mass: np.ndarray, groups: list[tuple]) -> np.ndarray:
    """The median step in mass within each group of rows."""
    members: dict[tuple, list[int]] = {}
    for row in np.flatnonzero(np.isfinite(log_mass)):
        members.setdefault(groups[row], []).append(int(row))
    widths = np.full(len(log_mass), np.nan)
    for group, rows in members.items():
        steps = np.diff(np.unique(log_mass[rows]))
        if len(steps):
            widths[rows] = np.round(np.median(steps), 6)
        elif np.isfinite(group[-2:]).all():
            raise InputError(
                f"{table.where}, row {table.rows[rows[0]]}: the only bin at its redshift has no width; give "
                "--bin-width DEX (0 for the value at a point)"
            )
    return widths


def _poisson_interval(count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gehrels' (1986) exact one-sigma bounds on a count's mean."""
    from scipy.special import gammaincinv

    return np.nan_to_num(gammaincinv(count, 1 - _ONE_SIGMA)), gammaincinv(count + 1, _ONE_SIGMA)


def _phi_scale(table: RoleColumns, role: str) -> float:
    return table.layout.get("phi_scale") or table.scale(role, "Mpc-3 dex-1", "Mpc-3")


def _log_densities(table: RoleColumns, width: np.ndarray) -> np.ndarray:
    """log10 φ, which is -inf for an empty bin."""
    role = next((role for role in ("log_phi", "phi") if role in table), None)
    if role is None:
        if "count" not in table or "volume" not in table:
            table.lack("densities (log_phi, phi, or count with volume)")
        return np.log10(table["count"] / (table["volume"] * table.scale("volume", "Mpc3") * width))
    name, values = table.columns[role].name, table[role]
    linear = f"if it is not a logarithm, give --columns phi={name}"
    if role == "log_phi":
        log_phi = values + np.log10(_phi_scale(table, role))
        table.refuse((log_phi >= 0) & ~(log_phi < 0).any(), role, f"and none is negative; {linear}")
    else:
        mostly_negative = (values < 0).sum() > (values > 0).sum()
        logarithm = f"is negative; if it is log10, give --columns log_phi={name}"
        table.refuse((values < 0) & mostly_negative, role, logarithm)
        log_phi = np.log10(values * _phi_scale(table, role))
    table.refuse(log_phi > 1, role, "is over 10 per Mpc³ and dex; give its factor, such as --phi-scale 1e-4")
    return log_phi


def _error_role(table: RoleColumns, side: str) -> str | None:
    bound = "lower_bound" if side == "lo" else "upper_bound"
    roles = (f"{density}_{kind}" for kind in (f"err_{side}", bound, "err") for density in ("log_phi", "phi"))
    return next((role for role in roles if role in table), None)


def _log_bound(table: RoleColumns, role: str, side: str, log_phi: np.ndarray) -> np.ndarray:
    """log10 of one end of each interval, -inf where it reaches zero."""
    values, sign = table[role], -1 if side == "lo" else 1
    if side == "lo" and not role.endswith("bound"):
        # Lower errors are often written with their sign.
        values = -values if (values < 0).sum() > (values > 0).sum() else values
        values = np.where(values >= table.layout.get("unbounded", np.inf), np.inf, values)
    if role.startswith("log") and not role.endswith("bound"):
        return log_phi + sign * values
    # A column of errors with no unit of its own has the density's.
    density = "log_phi" if "log_phi" in table else "phi"
    scale = _phi_scale(table, role if table.columns[role].unit else density)
    if role.startswith("log"):
        return values + np.log10(scale)
    phi = 10**log_phi
    bound = values * scale if role.endswith("bound") else phi + sign * values * scale
    return np.where(bound <= _REACHES_ZERO * phi, -np.inf, np.log10(bound))


def _interval(
    table: RoleColumns, log_phi: np.ndarray, log_per_galaxy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """log10 of both ends of each interval: as quoted, or else from the counts."""
    low_role, high_role = _error_role(table, "lo"), _error_role(table, "hi")
    low = high = np.full(len(log_phi), np.nan)
    if low_role and high_role:
        low, high = _log_bound(table, low_role, "lo", log_phi), _log_bound(table, high_role, "hi", log_phi)
        for role, outside in ((low_role, low > log_phi), (high_role, high < log_phi)):
            if outside.sum() > np.isfinite(log_phi).sum() / 2:
                table.refuse(
                    outside, role, f"is on the wrong side of the density for {role}; correct --columns"
                )
    elif low_role or high_role or not ("count" in table or "upper_limit" in table):
        table.lack("lower errors" if high_role else "upper errors" if low_role else "errors")
    unquoted = ~np.isfinite(high) & np.isfinite(log_per_galaxy)
    if unquoted.any():
        ends = np.log10(_poisson_interval(table["count"])) + log_per_galaxy
        low, high = np.where(unquoted, ends, (low, high))
    return low, high


def _errors(
    table: RoleColumns, log_phi: np.ndarray, low: np.ndarray, high: np.ndarray, limit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Offsets in dex, NaN for limits, and zero only where the row is to be skipped."""
    # Rounding removes what adding and subtracting log_phi left.
    below, above = (np.where(limit, np.nan, np.round(error, 12)) for error in (log_phi - low, high - log_phi))
    treatment = table.layout.get("zero_errors")
    for side, error in (("lo", below), ("hi", above)):
        if treatment is None and (role := _error_role(table, side)):
            table.refuse(
                error == 0,
                role,
                "is a zero error; give --zero-errors skip to leave such rows out, or --zero-errors unbounded "
                "if a lower error of 0 means that the interval reaches zero",
            )
    return np.where((below == 0) & (treatment == "unbounded"), np.inf, below), above


def _labels(table: RoleColumns, role: str, default: str) -> np.ndarray:
    if role not in table:
        return np.full(len(table.rows), default)
    # Names that look alike are alike, whichever spaces and accents they were pasted with.
    return np.array(
        [
            " ".join(unicodedata.normalize("NFKC", text).split())
            for text in texts(table.columns[role]).tolist()
        ]
    )


def _populations(table: RoleColumns) -> np.ndarray:
    labels = _labels(table, "population", table.layout.get("population", "all"))
    names = {"": ""}
    for row, label in zip(table.rows, labels.tolist(), strict=True):
        try:
            names[label] = names[label] if label in names else population_name(label)
        except InputError as error:
            raise InputError(f"{table.where}, row {row}: {error}") from None
    return np.array([names[label] for label in labels.tolist()])


def _flags(table: RoleColumns, role: str) -> np.ndarray:
    if role in table:
        return flags(table.columns[role], table.where)
    return np.full(len(table.rows), table.layout.get(role, False))


def _with_unread_cells(table: RoleColumns, causes: np.ndarray) -> np.ndarray:
    """The causes, each followed by the row's cells that are not numbers."""
    causes = causes.astype(object)
    for role in sorted(table.columns.keys() - _NOT_NUMBERS):
        column = table.columns[role]
        for row in np.flatnonzero(words(column, table[role]) & (causes != "")):
            causes[row] += f" ({column.name} = {str(column[row])!r} is not a number)"
    return causes


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def read_bins(table: RoleColumns) -> Bins:
    """Every row of the table as a bin. Whatever is ambiguous is refused, with the option that settles it."""
    log_mass = _log_masses(table)
    z_min, z_max = _redshifts(table)
    survey, population = _labels(table, "survey", table.layout["survey"]), _populations(table)
    notes, width = [], _widths(table)
    if width is None:
        width = _spacings(
            table, log_mass, list(zip(np.strings.lower(survey), population, z_min, z_max, strict=True))
        )
        notes.append("no bin widths, so the median spacing at each redshift is used (--bin-width sets them)")
    log_phi, count = _log_densities(table, width), table["count"]
    volume = table["volume"] * table.scale("volume", "Mpc3")
    volume = np.where(np.isnan(volume) & (count > 0), count / (10**log_phi * width), volume)
    low, high = _interval(table, log_phi, -np.log10(volume * width))
    empty = log_phi == -np.inf
    limit = empty | _flags(table, "upper_limit")
    below, above = _errors(table, log_phi, low, high, limit)
    log_phi = np.where(empty, high, log_phi)

    problems = {
        "no mass": ~np.isfinite(log_mass),
        "no redshift": ~np.isfinite(z_min + z_max),
        "redshifts negative, reversed or over 30": ~((z_min >= 0) & (z_min <= z_max) & (z_max <= 30)),
        "bin width missing, negative or over 3 dex": ~((width >= 0) & (width <= 3)),
        "no survey or population": (survey == "") | (population == ""),
        "a lower limit": _flags(table, "lower_limit"),
        "an empty bin with no upper limit or volume": empty & ~np.isfinite(log_phi),
        "no density": ~np.isfinite(log_phi),
        "no error": ~limit & (np.isnan(below) | ~np.isfinite(above)),
        "a negative error": (below < 0) | (above < 0),
        "a zero error": (below == 0) | (above == 0),
        "a negative count or volume": (count < 0) | (volume <= 0),
    }
    if table.unused and not table.layout["columns"]:
        notes.append(f"columns not used: {', '.join(table.unused)}")
    columns = {
        "survey": survey,
        "population": population,
        "z_min": z_min,
        "z_max": z_max,
        "log_mstar": log_mass,
        "bin_width": width,
        "log_phi": log_phi,
        "log_phi_err_lo": below,
        "log_phi_err_hi": above,
        "upper_limit": limit,
        "count": count,
        "volume": np.where(np.isfinite(volume), volume, np.nan),
        "eddington_corrected": _flags(table, "eddington_corrected"),
    }
    causes = _with_unread_cells(table, np.select(list(problems.values()), list(problems), default=""))
    return Bins(columns, [f"{table.where}, row {row}" for row in table.rows], causes, notes)
