"""Read a mass function's densities and their errors, as log10 Mpc^-3 dex^-1."""

import numpy as np

from diffgal.errors import InputError, keyword
from diffgal.io.columns.doubts import require_no_doubt
from diffgal.io.columns.units import own_unit, to_physical, unit_of
from diffgal.io.measurements.roles import RoleColumns

# Equal weights, for a table such as a simulation's that has neither errors nor a volume.
ERROR_IF_NONE = 0.1

_ONE_SIGMA = 0.8413447460685429
# Some compilers nudge an error to 0.999999 φ so that its logarithm exists; that interval reaches zero too.
_REACHES_ZERO = 1e-5


def _poisson_interval(count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Gehrels' (1986) exact one-sigma bounds on a count's mean."""
    from scipy.special import gammaincinv

    return np.nan_to_num(gammaincinv(count, 1 - _ONE_SIGMA)), gammaincinv(count + 1, _ONE_SIGMA)


def _scale(roles: RoleColumns, role: str) -> float:
    """A column's unit in Mpc^-3 dex^-1. Errors with no unit of their own have the density's."""
    table, layout, name = roles.table, roles.layout, roles.names[role]
    own, density = own_unit(table, name), roles.first("log_phi", "phi")
    if density not in (role, None) and own and not (own.base.bases or own.base.scale != 1):
        return _scale(roles, str(density))
    if "phi_unit" in layout and "phi_scale" in layout:
        raise InputError(f"{roles.where} has both a phi_unit and a phi_scale; put the factor in the unit")
    given = layout.get("phi_unit") or ("phi_scale" in layout and f"{layout['phi_scale']:.15g}") or None
    remedy = f"{keyword('phi_unit', '1e-4 Mpc-3')}, 'h3 Mpc-3' or Mpc-3"
    unit = unit_of(table, name, "Mpc-3", given, remedy)
    if given is None and unit.base.scale == 1:
        factor = f"give the factor of {name!r}, as in {keyword('phi_scale', 1e-4)}, or 1 for none"
        require_no_doubt(table, name, "Mpc-3 factor", factor)
    return to_physical(table, name, "Mpc-3", unit, given, layout["h"], remedy)


def log_densities(roles: RoleColumns, volume: np.ndarray, width: np.ndarray) -> np.ndarray:
    """log10 φ, which is -inf for an empty bin."""
    if (role := roles.first("log_phi", "phi")) is None:
        if "count" not in roles or np.isnan(volume).all():
            roles.lack("densities (log_phi, phi, or count with volume)")
        return np.log10(roles["count"] / (volume * width))
    values, scale = np.fmax(roles[role], roles.limits()), _scale(roles, role)
    roles.require_no_doubt(role, "not per dex", "a density must be per dex, and no cumulative function")
    if role == "log_phi":
        # 0 is a way to write none, where the rest are far below it.
        rest = values[np.isfinite(values) & (values != 0)]
        none = ((values == 0) & (len(rest) > 0) & (rest < -0.5).all()) | (
            (values < -15) & np.isfinite(values)
        )
        log_phi = np.where(none, np.nan, values + np.log10(scale))
        linear = f"and none is negative; if it is not a logarithm, give {roles.recast(role, 'phi')}"
        roles.refuse((log_phi >= 0) & ~(log_phi < 0).any(), role, linear)
    else:
        logarithm = f"is negative; if it is log10, give {roles.recast(role, 'log_phi')}"
        roles.refuse((values < 0) & ((values < 0).sum() > (values > 0).sum()), role, logarithm)
        log_phi = np.log10(values * scale)
    factor = f"is over 10 per Mpc³ and dex; give its factor, as in {keyword('phi_scale', 1e-4)}"
    roles.refuse(log_phi > 1, role, factor)
    return log_phi


def _error_role(roles: RoleColumns, side: str) -> str | None:
    kinds = (f"err_{side}", "lower_bound" if side == "lo" else "upper_bound", "err")
    return roles.first(*(f"{density}_{kind}" for kind in kinds for density in ("log_phi", "phi")))


def _require_linear(roles: RoleColumns, role: str, log_phi: np.ndarray) -> None:
    """Refuse errors that are only named like linear ones, if they could as well be in dex."""
    values, own = roles[role], own_unit(roles.table, roles.names[role])
    if (
        role in roles.told
        or (own and own.base.bases)
        or not (rows := np.isfinite(log_phi) & (values > 0)).any()
    ):
        return
    relative = np.median(values[rows] * _scale(roles, role) / 10 ** log_phi[rows])
    if 0.01 <= np.median(values[rows]) < 3 and (relative > 2 or "log_phi" in roles):
        found = {key: name for key, name in roles.names.items() if key.startswith("phi_")}
        linear, dex = (
            roles.layout["columns"] | {log + k: n for k, n in found.items()} for log in ("", "log_")
        )
        raise InputError(
            f"{roles.where}: is {roles.names[role]!r} in dex, or a linear density? Give "
            f"{keyword('columns', dex)} for dex, or else {keyword('columns', linear)}"
        )


def _log_bound(roles: RoleColumns, role: str, side: str, log_phi: np.ndarray) -> np.ndarray:
    """log10 of one end of each interval, -inf where it reaches zero."""
    values, sign, phi = roles[role], -1 if side == "lo" else 1, 10**log_phi
    if role.endswith("bound"):
        bound = (10**values if role.startswith("log") else values) * _scale(roles, role)
    else:
        if side == "lo":
            # Lower errors are often written with their sign.
            values = -values if (values < 0).sum() > (values > 0).sum() else values
            values = np.where(values >= roles.layout.get("unbounded", np.inf), np.inf, values)
        if role.startswith("log"):
            return log_phi + sign * values
        _require_linear(roles, role, log_phi)
        bound = phi + sign * values * _scale(roles, role)
    return np.where((bound <= _REACHES_ZERO * phi) & (not role.startswith("log")), -np.inf, np.log10(bound))


def interval(
    roles: RoleColumns, log_phi: np.ndarray, per_galaxy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """log10 of both ends of each interval: as quoted, or else from the counts, whose φ is `per_galaxy`."""
    low_role, high_role = _error_role(roles, "lo"), _error_role(roles, "hi")
    low, high = log_phi - roles["log_phi_err"], log_phi + roles["log_phi_err"]
    if low_role and high_role:
        low, high = _log_bound(roles, low_role, "lo", log_phi), _log_bound(roles, high_role, "hi", log_phi)
        for role, outside in ((low_role, low > log_phi), (high_role, high < log_phi)):
            mostly = outside.sum() > np.isfinite(log_phi).sum() / 2
            roles.refuse(
                outside & mostly, role, f"is on the wrong side for {role}; correct {keyword('columns')}"
            )
    elif low_role or high_role:
        roles.lack("lower errors" if high_role else "upper errors")
    elif np.isnan(high).all() and np.isnan(per_galaxy).all() and not roles.flags("upper_limit").all():
        remedy = f"{keyword('log_phi_err')} or {keyword('volume')}"
        if roles.unused and not roles.told:
            roles.lack("errors", f"give {remedy}, or ")
        roles.table.notes.append(f"no errors, so each bin is given {ERROR_IF_NONE} dex ({remedy} sets them)")
        low, high = log_phi - ERROR_IF_NONE, log_phi + ERROR_IF_NONE
    if (unquoted := ~np.isfinite(high) & np.isfinite(per_galaxy)).any():
        count = roles["count"] if "count" in roles else 10**log_phi / per_galaxy
        low, high = np.where(unquoted, np.log10(np.array(_poisson_interval(count)) * per_galaxy), (low, high))
    return low, high


def offsets(
    roles: RoleColumns, log_phi: np.ndarray, ends: tuple[np.ndarray, np.ndarray], limit: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The errors in dex, NaN for limits, and zero only where the row is to be skipped; and all the limits."""
    # Rounding removes what adding and subtracting log_phi left.
    below, above = np.round([log_phi - ends[0], ends[1] - log_phi], 12)
    treatment = roles.layout.get("zero_errors")
    # An interval that only reaches down is how an upper limit is drawn.
    drawn = ~limit & (above == 0) & ((below >= 1) | ((below > 0) & (treatment == "limit")))
    if drawn.any():
        roles.table.notes.append("a bin with only a lower error is read as an upper limit")
    below, above = np.where(limit | drawn, np.nan, (below, above))
    for side, error, how, meaning in (
        ("lo", below, "unbounded", "reaches zero"),
        ("hi", above, "limit", "is an upper limit"),
    ):
        if treatment is None and (role := _error_role(roles, side)):
            choices = (
                f"{keyword('zero_errors', how)} if the bin {meaning}, or {keyword('zero_errors', 'skip')}"
            )
            roles.refuse(
                (error == 0) & np.isfinite(log_phi), role, f"is a zero error; give {choices} to leave it out"
            )
    return np.where((below == 0) & (treatment == "unbounded"), np.inf, below), above, limit | drawn
