"""Read the measurements that tell σ_SHMR from σ_ran, as likelihood terms."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from diffgal.cosmology import Cosmology, as_cosmology
from diffgal.errors import InputError, known_name
from diffgal.model import resolve

# Each term's module in inference/terms, which has its `read_term(fields, cosmo)`; its option; and its help.
TERMS = {
    "sigma_ran": ("random_error", "sigma_ran_table", "σ_ran by redshift, as values or lower limits."),
    "mass_pairs": ("mass_pairs", "mass_pairs", "Two masses for each of many galaxies."),
    "lensing": ("lensing", "lensing", "Mean halo mass by stellar mass."),
    "bias": ("galaxy_bias", "bias", "Galaxy bias above stellar mass thresholds."),
}


def read_terms(
    sigma_ran: Any = None,
    mass_pairs: Any = None,
    lensing: Any = None,
    bias: Any = None,
    cosmo: Cosmology | None = None,
    *,
    model: Any = None,
    settings: Mapping[str, Any] | None = None,
    missing: Any = None,
    note: Callable[[str], None] = lambda line: None,
    **others: Any,
) -> list[Any]:
    """One `Term` for each table given: a path, or whatever else `read_table` reads.

    Args:
        cosmo, model: The cosmology to convert masses to, or the model that has it.
        settings: What a table leaves out or names otherwise, as a value or a column's name:
            `{"lensing.z": 0.15, "mass_pairs.log_mstar_2": "lmass_b"}`.
        missing: Numbers that mean no value, besides -99, -999 and their like.
        note: Is told, a line at a time, what was assumed and left out; `print`, for one.
        **others: The table of any further term in `TERMS`.
    """
    from diffgal.io.columns.statements import FACTS, checked
    from diffgal.io.columns.term_fields import Fields

    sources = {"sigma_ran": sigma_ran, "mass_pairs": mass_pairs, "lensing": lensing, "bias": bias} | others
    sources = {known_name(name, TERMS, "term"): table for name, table in sources.items() if table is not None}
    by_term: dict[str, dict[str, Any]] = {name: {} for name in sources}
    for setting, value in (settings or {}).items():
        name, _, key = setting.replace("-", "_").partition(".")
        if (name := known_name(name, TERMS, "term")) not in sources:
            raise InputError(f"the setting {setting} has no table; give a {name} table too")
        by_term[name][key] = value
    cosmo = resolve(model, cosmo=cosmo).model.cosmo if model is not None and sources else as_cosmology(cosmo)
    terms = []
    for name, source in sources.items():
        fields = Fields(source, name, by_term[name], checked({"missing": missing}, FACTS).get("missing", []))
        read = pkgutil.resolve_name(f"diffgal.inference.terms.{TERMS[name][0]}:read_term")
        terms.append(read(fields, cosmo))
        fields.require_all_used()
        for line in fields.notes:
            note(f"{fields.where}: {line}")
    return terms
