"""Settle a table's IMF, cosmology and the like from its layout, its own header and the user's options."""

import difflib
import re
from typing import Any

from diffgal.errors import InputError, keyword, known_name
from diffgal.io.columns.doubts import POPULATION_WORDS, REDSHIFT_WORDS, require_no_doubt, require_one_block
from diffgal.io.columns.finder import Columns
from diffgal.io.columns.statements import OMEGA_M_IF_UNKNOWN, Statements, agree
from diffgal.io.formats.cells import simplified
from diffgal.io.measurements.layouts import KEYS, TableLayout

# The keys of a layout that a table's own header may give.
_STATED = (
    "imf h omega_m survey area_deg2 eddington_corrected population bin_width phi_scale phi_unit mass_unit "
    "missing unbounded zero_errors"
)
_EDDINGTON_STATUSES = {"as_observed": False, "corrected": True, "deconvolved": True}
_REQUIRED = {
    "imf": ("IMF", "chabrier", ", kroupa or salpeter"),
    "h": ("Hubble constant", 0.7, " or another H0/100 (1 for Msun/h² and h³/Mpc³)"),
    "omega_m": ("matter density", 0.3, " or another"),
}


def _check_spelling(statements: Statements) -> None:
    """A misspelt key of these would pass unnoticed, unlike a missing IMF."""
    keys = {simplified(key): key for key in ("eddington_status", "eddington_corrected", "phi_scale")}
    for key in statements.keyed.keys() - keys.keys():
        if close := difflib.get_close_matches(key, keys, n=1, cutoff=0.87):
            raise InputError(
                f"{statements.where}: is the key {key!r} meant to be {keys[close[0]]!r}? Rename it"
            )


def _by_block(key: str) -> str:
    return f"add that column, or give each block a [[part]] with its own rows and {key} in a layout"


def _shell(table: Columns, layout: TableLayout, given: Any) -> tuple[float, float] | None:
    """The redshifts that the header gives for all the rows, if it gives any."""
    statements = table.statements
    if "rows" not in layout:
        require_one_block(table, "redshift", _by_block("redshift"))
    if "redshift" in layout:
        return None
    low, high = (statements.value(key, KEYS["redshift"], None) for key in ("z_min", "z_max"))
    if low and high:
        return KEYS["redshift"]([low[0], high[0]])
    found = {match.groups() for line in statements.lines if (match := re.fullmatch(REDSHIFT_WORDS, line))}
    shell = KEYS["redshift"]([end for end in found.pop() if end]) if len(found) == 1 else None
    # A nominal redshift is no rival to a shell that holds it.
    return None if shell and given and given[0] <= shell[0] == shell[1] <= given[1] else shell


def _require_one_population(table: Columns, is_given: bool) -> None:
    """Refuse a table whose blocks are of several populations, or whose title alone gives its population."""
    require_one_block(table, "population", _by_block("population"))
    text = "\n".join(table.statements.lines).lower()
    named = [name for name, pattern in POPULATION_WORDS.items() if re.search(pattern, text)]
    also_all = re.search(r"\b(all|total) (galax|g?smf|stellar|mass|pop)", text)
    if len(named) == 1 and not is_given and not also_all:
        raise InputError(
            f"{table.where} speaks of {named[0]} galaxies; give {keyword('population', named[0])}, or else "
            f"{keyword('population', 'all')}"
        )


def _stated(table: Columns, layout: TableLayout, options: TableLayout) -> TableLayout:
    """What the table says of itself, and the layout does not."""
    statements, found = table.statements, {}
    _check_spelling(statements)
    for key in _STATED.split():
        remedy = None if key in options else f"give {keyword(key)}, or set it in a {keyword('layout')} file"
        found[key] = None if key in layout else statements.value(key, KEYS[key], remedy)
    if found["eddington_corrected"] is None and "eddington_corrected" not in layout:
        status = statements.value(
            "eddington_status", lambda v: known_name(str(v), _EDDINGTON_STATUSES, "value"), "correct it"
        )
        found["eddington_corrected"] = _EDDINGTON_STATUSES.get(status)
    settled = found["eddington_corrected"] is not None or "eddington_corrected" in layout | options
    if not (settled or statements.spelt("eddington_status") or table.alike("eddington_corrected")):
        remedy = f"state eddington_corrected as true or false, in its header or a {keyword('layout')} file"
        require_no_doubt(table, "", "deconvolved", remedy)
    found["citation"] = next((str(value) for value in statements.spelt("citation") if value), None)
    return {key: value for key, value in found.items() if value is not None}


def settle(table: Columns, layout: TableLayout, options: TableLayout) -> tuple[TableLayout, TableLayout]:
    """Merge the three: the layout overrides the table's header, and options fill what both leave out.

    Returns:
        The full layout, and those of its entries that stood against an option.
    """
    statements, columns = table.statements, layout["columns"] | options.get("columns", {})
    own = _stated(table, layout, options) | layout
    if not columns and len(table.chunk.names) == 4 and table.where.lower().endswith(".smf"):
        # UniverseMachine's format, where "errors: linear" makes the density linear too.
        phi = "phi" if statements.value("errors", str.lower, None) == "linear" else "log_phi"
        columns = KEYS["columns"](["log_mstar", phi, f"{phi}_err_hi", f"{phi}_err_lo"])
    by_row = {"z", "z_min", "z_range"} & columns.keys() or table.matching("z|redshift|z(min|low?|bin|range)")
    if not by_row and (shell := _shell(table, layout, options.get("redshift"))):
        own["redshift"] = shell
    if not ("rows" in layout or "population" in columns or table.alike("population")):
        # A layout that picks columns may take all the galaxies from a file that has a type too.
        _require_one_population(table, "population" in own | options or bool(layout["columns"]))
    if "missing" in options:
        own["missing"] = sorted({*own.get("missing", ()), *options["missing"]})
    shared = options.keys() & own.keys() - {"columns", "missing"}
    overruled = {key: own[key] for key in shared if not agree(own[key], options[key])}
    settled = options | own | {"columns": columns}
    if "omega_m" not in settled and statements.spelt("omega_m"):
        settled["omega_m"] = OMEGA_M_IF_UNKNOWN
        used = f"the usual {OMEGA_M_IF_UNKNOWN} is used ({keyword('omega_m')} sets it)"
        table.notes.append(f"omega_m is given as unknown, so {used}")
    for key, (what, example, others) in _REQUIRED.items():
        if key not in settled:
            close = difflib.get_close_matches(simplified(key), statements.keyed, n=1)
            hint = f" (or is its key {close[0]!r} misspelt?)" if close and close[0] != simplified(key) else ""
            raise InputError(
                f"{table.where} does not state its {what}; give {keyword(key, example)}{others}{hint}"
            )
    for altered in statements.spelt("conversions")[:1]:
        table.notes.append(f"its compiler altered the published values (conversions: {altered})")
    return settled, overruled
