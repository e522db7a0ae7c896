"""Settle a table's IMF, cosmology and the like from its layout, its own metadata and the user's options."""

import difflib
from typing import Any

from astropy.table import Table

from diffgal.errors import InputError, known_name
from diffgal.io.formats.cells import simplified
from diffgal.io.formats.metadata import stated_values
from diffgal.io.measurements.layouts import Layout, checked

# Nearly every survey uses it. Were the truth 0.27 or 0.31, masses would move by under 0.04 dex.
OMEGA_M_IF_UNKNOWN = 0.3

_SPELLINGS = {
    "survey": ("survey",),
    "citation": ("citation", "reference", "ref"),
    "imf": ("imf", "stellarimf"),
    "h": ("h", "littleh", "h100"),
    "omega_m": ("omegam", "om", "om0", "omegam0", "omegamatter"),
    "area_deg2": ("areadeg2",),
    "eddington_corrected": ("eddingtoncorrected",),
    "population": ("population",),
    "bin_width": ("binwidth",),
}
_EDDINGTON_STATUSES = {"as_observed": False, "unknown": False, "corrected": True, "deconvolved": True}
_REQUIRED = {
    "imf": "its IMF; give --imf chabrier, kroupa or salpeter",
    "h": "its Hubble constant; give --h, such as --h 0.7 (or --h 1 for Msun/h² and h³/Mpc³)",
    "omega_m": "its matter density; give --omega-m, such as --omega-m 0.3",
}


def _is_unknown(value: Any) -> bool:
    return value is None or str(value).strip().lower() in ("", "null", "none", "unknown", "nan")


def _check_spelling(values: dict[str, Any], where: str) -> None:
    """A misspelt Eddington key would pass unnoticed, unlike a missing IMF."""
    keys = {simplified(key): key for key in ("eddington_status", "eddington_corrected")}
    for key in values.keys() - keys.keys():
        if close := difflib.get_close_matches(key, keys, n=1, cutoff=0.85):
            raise InputError(f"{where}: is the key {key!r} meant to be {keys[close[0]]!r}? Rename it")


def _stated(values: dict[str, Any], table: Table, where: str) -> dict[str, Any]:
    """What the table says of itself, under the keys of a layout, unchecked."""
    _check_spelling(values, where)
    found = {
        key: values[spelling]
        for key, spellings in _SPELLINGS.items()
        for spelling in reversed(spellings)
        if not _is_unknown(values.get(spelling))
    }
    if "h" not in found and str(values.get("h0")).replace(".", "", 1).isdecimal():
        found["h"] = float(values["h0"]) / 100
    if "eddington_corrected" not in found and not _is_unknown(status := values.get("eddingtonstatus")):
        status = known_name(str(status), _EDDINGTON_STATUSES, f"eddington_status in {where}:")
        found |= {} if status == "unknown" else {"eddington_corrected": _EDDINGTON_STATUSES[status]}
    if "zlow" in values and "zhigh" in values:
        found["redshift"] = [values["zlow"], values["zhigh"]]
        if len(table.columns) == 4 and where.lower().endswith(".smf"):
            # UniverseMachine's format, where "errors: linear" makes the density linear too.
            phi = "phi" if str(values.get("errors")).lower() == "linear" else "log_phi"
            found["columns"] = ["log_mstar", phi, f"{phi}_err_hi", f"{phi}_err_lo"]
    return found


def settle(table: Table, layout: Layout, options: Layout, where: str) -> tuple[Layout, list[str], Layout]:
    """Merge the three: the layout overrides the table's metadata, and options fill what both leave out.

    Returns:
        The full layout; notes on what was assumed; and the settings that stood against an option.
    """
    values, notes = stated_values(table), []
    found = {key: value for key, value in _stated(values, table, where).items() if not layout.get(key)}
    try:
        stated = checked(found, where)
    except InputError as error:
        raise InputError(f"{error}; correct it, or override it in a --layout file") from None
    own = stated | layout
    overruled = {
        key: own[key] for key in options.keys() & own.keys() - {"columns"} if own[key] != options[key]
    }
    columns = (layout["columns"] | options.get("columns", {})) or stated.get("columns", {})
    settled = options | own | {"columns": columns}
    if "omega_m" not in settled and any(key in values for key in _SPELLINGS["omega_m"]):
        settled["omega_m"] = OMEGA_M_IF_UNKNOWN
        notes.append(
            f"omega_m is given as unknown, so the usual {OMEGA_M_IF_UNKNOWN} is used (--omega-m sets it)"
        )
    for key, remedy in _REQUIRED.items():
        if key not in settled:
            close = difflib.get_close_matches(simplified(key), values, n=1)
            hint = f" (or is its key {close[0]!r} misspelt?)" if close and close[0] != simplified(key) else ""
            raise InputError(f"{where} does not state {remedy}{hint}")
    if "conversions" in values:
        notes.append(f"its compiler altered the published values (conversions: {values['conversions']})")
    return settled, notes, overruled
