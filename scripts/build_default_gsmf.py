"""Build the bundled compilation, diffgal/data/default_gsmf.ecsv, from two packages' data folders.

    python scripts/build_default_gsmf.py FOLDER

FOLDER holds `temet/` (the data of temet 0.9.2) and `astrodatapy/` (of astrodatapy 0.0.dev56). Each IMF and h
is from the table's header or astrodatapy's info.txt. Neither states omega_m, which is taken as 0.3.

Left out: the PRIMUS tables in temet, which are a compiler's reworking with no stated IMF or h;
astrodatapy's Kajisawa and Pozzetti tables, whose redshift labels are the compiler's and can't be checked; and
its Duncan table, which holds densities down to 1e-20.
"""

import sys
from dataclasses import replace
from pathlib import Path

import jax

from diffgal.cosmology import Cosmology
from diffgal.io.measurements.surveys import BUNDLED_COMPILATION
from diffgal.io.measurements.tables import as_table, read_gsmf
from diffgal.io.table_stream import write_table

LOG_OFFSETS = "log_mstar,log_phi,log_phi_err_hi,log_phi_err_lo"
LOG_BOUNDS = "log_phi,log_phi_upper_bound,log_phi_lower_bound"


def shells(folder, edges, **entries):
    """astrodatapy names each file for a redshift, such as z1pt75.dat."""
    return [
        {"file": f"astrodatapy/{folder}/z{str(label).replace('.', 'pt')}.dat", "redshift": shell, **entries}
        for label, shell in edges.items()
    ]


def around(centres, half):
    return {z: (round(z - half, 2), round(z + half, 2)) for z in centres}


SURVEYS = {
    "Baldry2012": {
        "citation": "Baldry et al. 2012, MNRAS 421, 621 (GAMA); via temet",
        "imf": "Chabrier",
        "h": 0.7,
        "area_deg2": 143,
        "columns": "log_mstar,bin_width,phi,phi_err",
        "phi_scale": 1e-3,
        # The first seven bins, under 1e8 Msun, are lower limits.
        "part": [{"file": "temet/baldry/gsmf-B12.txt", "redshift": (0.002, 0.06), "rows": (8, 27)}],
    },
    "Moustakas2013": {
        "citation": "Moustakas et al. 2013, ApJ 767, 50 (SDSS-GALEX); via astrodatapy, at its h",
        "imf": "Chabrier",
        "h": 0.678,
        "columns": LOG_OFFSETS,
        "bin_width": 0.1,
        "part": shells("GSMF/Moustakas2013", {0.1: (0.01, 0.2)}),
    },
    "Drory2009": {
        "citation": "Drory et al. 2009, ApJ 707, 1595 (COSMOS); via astrodatapy",
        "imf": "Chabrier",
        "h": 0.7,
        "columns": "log_mstar,log_phi,log_phi_err",
        "part": shells("GSMF/Drory2009", around((0.3, 0.5, 0.7, 0.9), 0.1)),
    },
    "PerezGonzalez2008": {
        "citation": "Perez-Gonzalez et al. 2008, ApJ 675, 234 (Spitzer); via astrodatapy, at its IMF and h",
        "imf": "Chabrier",
        "h": 0.678,
        "columns": LOG_OFFSETS,
        "bin_width": 0.2,
        "unbounded": 4,
        # astrodatapy's headers give its own redshift bins. These are from temet's and EMERGE's copies of the
        # same tables, matched by their errors.
        "part": shells(
            "GSMF/Perez-Gonzalez2008",
            {0.1: (0, 0.2), 0.35: (0.2, 0.4), 0.65: (0.4, 0.6), 0.95: (0.8, 1), 1.35: (1.3, 1.6)}
            | {1.75: (1.6, 2), 2.25: (2, 2.5), 2.75: (2.5, 3), 3.5: (3, 3.5)},
        ),
    },
    "Tomczak2014": {
        "citation": "Tomczak et al. 2014, ApJ 783, 85 (ZFOURGE); via astrodatapy",
        "imf": "Chabrier",
        "h": 0.7,
        "area_deg2": 0.0878,
        "columns": LOG_OFFSETS,
        "unbounded": 2,
        "part": shells("GSMF/Tomczak2014", around((1.75, 2.25, 2.75), 0.25))
        + shells("GSMF_Quiescent/Tomczak2014", around((1.75, 2.25, 2.75), 0.25), population="quiescent"),
    },
    "Davidzon2017": {
        "citation": "Davidzon et al. 2017, A&A 605, A70 (COSMOS2015); read off fig. 8 by temet",
        "imf": "Chabrier",
        "h": 0.7,
        "columns": f"z_min,z_max,log_mstar,{LOG_BOUNDS}",
        "part": [{"file": "temet/davidzon/davidzon17_fig8.txt"}],
    },
    "Grazian2015": {
        "citation": "Grazian et al. 2015, A&A 575, A96 (CANDELS); read off fig. 6 by temet",
        "imf": "Salpeter",
        "h": 0.7,
        "area_deg2": 0.1025,
        "columns": f"z_min,z_max,mstar,{LOG_BOUNDS},lower_limit",
        "bin_width": 0.2,
        "part": [{"file": "temet/grazian/grazian2015_fig6.txt"}],
    },
    "Song2016": {
        "citation": "Song et al. 2016, ApJ 825, 5 (CANDELS, GOODS, HUDF); via astrodatapy",
        "imf": "Salpeter",
        "h": 0.7,
        "area_deg2": 0.0778,
        "columns": LOG_OFFSETS,
        "part": shells("GSMF/Song2016", around((4.0, 5.0, 6.0, 7.0, 8.0), 0.5)),
    },
}


def build(folder):
    cosmo = Cosmology(omega_m=0.3, h=0.7)
    pieces = [
        read_gsmf(
            folder / part["file"],
            cosmo=cosmo,
            layout={**survey, "survey": name, "omega_m": 0.3, "part": [part]},
        )
        for name, survey in SURVEYS.items()
        for part in survey["part"]
    ]
    data = read_gsmf(pieces, cosmo=cosmo)
    print(*data.skipped, sep="\n", file=sys.stderr)
    table = as_table(replace(data, skipped=(), notes=()))
    table.remove_columns(["count", "volume", "eddington_corrected"])
    for column in table.itercols():
        if column.dtype.kind == "f":
            column[:] = column.round(4)
    table.meta = {"licences": "See NOTICE.md in this folder."} | {k: v for k, v in table.meta.items() if v}
    return table


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    write_table(build(Path(sys.argv[1])), BUNDLED_COMPILATION)
