"""Print the numbers that the two source papers state, beside diffgal's: the table of docs/validation.md."""

import jax
import numpy as np

import diffgal as dg

Z = np.linspace(0, 10, 101)
STELLAR_MASSES = np.linspace(9, 11.5, 6)[:, None]
HALO_MASSES = np.linspace(10, 15, 6)[:, None]


def at(values, z):
    """The column for this redshift, of values over `Z`."""
    return np.asarray(values)[..., np.abs(Z - z).argmin()]


def between(values, low, high):
    return np.asarray(values)[..., np.abs(Z - (low + high) / 2) < (high - low) / 2 + 1e-6]


def each(values, spec=".2f"):
    return ", ".join(format(value, spec) for value in np.ravel(values))


def span(values, spec=".2f"):
    return f"{np.min(values):{spec}} to {np.max(values):{spec}}"


def errors_and_cosmology(model):
    scatter, cosmo = model.scatter, model.cosmo
    schechter = dg.Schechter(-3.0, 11.0, -1.4, kind="true")
    excess = 10 ** (dg.convolve(schechter, 0.2).log_phi(7.0, 0.0) - schechter.log_phi(7.0, 0.0)) - 1
    yield "§2", "Eddington bias of φ at low mass, α = -1.4 and σ = 0.2", "1.6%", each(excess, ".1%")
    yield "§3, §7", "σ_ran at z = 0.4, 2 and 4, dex", "0.1, 0.25, 0.4", each(scatter.ran([0.4, 2, 4]))
    yield "§6.1", "σ_tot at z = 5, dex", "0.43", each(scatter.total(5.0))
    yield "§4.1", "Δ_vir today and at z = 100", "333, 178", each(cosmo.virial_overdensity([0, 100]), ".0f")
    yield "§6.1", "f_b", "0.156", each(cosmo.baryon_fraction, ".3f")


def halo_ranks(model):
    link, distinct = model.link, model.halo_mass_function(subhalos=False)
    ranks = distinct.log_n(link.halo_mass(HALO_MASSES, Z), Z)
    stated = "0.22, 0.18, 0.15, 0.14, 0.17, 0.33"
    late, early = ((at(ranks, z + 2) - at(ranks, z)) / 2 for z in (1, 2))
    yield "fig. 5", "dlog n/dz at z = 2 to 4, haloes of 10¹⁰, 10¹¹ … 10¹⁵ M☉", stated, each(early, ".3f")
    yield "§4.2", "The same, which the text places at z = 1 to 3", stated, each(late, ".3f")
    yield "eq. 29", "Their mean at z = 2 to 4", "0.198", each(early.mean(), ".3f")
    climb = np.asarray(ranks[-1] - ranks[-1, 0])
    yield "§4.2", "Rise in log n of a 10¹⁵ M☉ halo by z = 0.3 and 10", "0, 4", each(climb[[3, -1]])
    masses = np.array([11.0, 12.0, 13.0])
    excess = 10 ** (link.halos.log_n(masses, 0.0) - distinct.log_n(masses, 0.0)) - 1
    yield "§5.1", "Subhaloes' addition to n today, at 10¹¹, 10¹², 10¹³ M☉", "20 to 25%", each(excess, ".0%")


def tracks(model):
    halo = dg.track(STELLAR_MASSES, Z, model=model)
    true, observed = (
        dg.track(STELLAR_MASSES, Z, gsmf=f"rp25-{kind}", link=dg.ConstantLink(), model=model)
        for kind in ("true", "observed")
    )
    change = (
        dg.track(STELLAR_MASSES, Z, link=dg.HaloLink(subhalos=False), model=model).log_mstar - halo.log_mstar
    )
    name = "Change in tracks up to z = 8 if subhaloes are left out, dex"
    yield "§5.1", name, "small", span(between(change, 0, 8), "+.2f")
    seen, bias = at(observed.log_mstar, 8)[-1], at(observed.log_mstar - true.log_mstar, 8)[-1]
    yield "§3", "Constant rank from 10^11.5 M☉: observed mass at z = 8, 10⁹ M☉", "2.5", each(10 ** (seen - 9))
    yield "§3", "That mass over the true one, dex", "0.19", each(bias, ".3f")
    ratio = 10 ** (true.log_mstar - halo.log_mstar)
    name = "Constant (true) over halo track at z = 2, from log M* = 9, 9.5 … 11.5"
    yield "§5.2", name, "3, 3, 3, 3, 1.8, 1.2", each(at(ratio, 2))
    yield "§7", "The same at z = 4", "2 to 3", each(at(ratio, 4), ".1f")
    yield "§5.2", "The same at z = 7", "10 or more", each(at(ratio, 7), ".1f")
    yield "§6.1", "log M_vir of a 10⁹ M☉ galaxy today", "about 11", each(halo.log_mhalo[0, 0])
    name = "M* / (f_b M_vir) at z = 7.5: constant (observed) track from 10^11.5 M☉"
    yield "§6.1", name, "0.3", each(at(observed.efficiency[-1], 7.5))
    in_heavier = observed.efficiency * 10 ** (observed.log_mhalo - halo.log_mhalo)
    yield "§6.1", "The same, in the halo track's halo", "0.3", each(at(in_heavier[-1], 7.5))
    name = "Its peak on the halo tracks from 10¹¹ and 10^11.5 M☉"
    yield "§6.1", name, "0.1", each(np.max(halo.efficiency[-2:], axis=1))


def baryon_limits(model):
    cluster, light, heavy = (
        dg.baryon_limit(m, Z, z0, model=model) for m, z0 in ((14.0, 0.0), (11.5, 5.0), (12.5, 5.0))
    )
    for name, limit, field, (low, high), stated in (
        ("Baryon limit in σ_tot: 10¹⁴ M☉ today", cluster, "n_sigma_observed", (2, 8), "3 to 4"),
        ("Share observed above it", cluster, "fraction_above", (2, 8), "under 0.2%"),
        ("Baryon limit in σ_tot: 10^11.5 M☉ at z = 5", light, "n_sigma_observed", (5, 8), "3 to 4"),
        ("The same", light, "n_sigma_observed", (9, 10), "5"),
        ("Baryon limit in σ_tot: 10^12.5 M☉ at z = 5", heavy, "n_sigma_observed", (5, 8), "2"),
        ("The same", heavy, "n_sigma_observed", (8, 10), "3 to 4"),
        ("The same in σ_SHMR", heavy, "n_sigma_intrinsic", (5, 8), "5 to 6"),
        ("Share observed above it", heavy, "fraction_above", (5, 8), "2%"),
    ):
        values = between(getattr(limit, field), low, high)
        found = span(values, ".2%" if field == "fraction_above" else ".2f")
        yield "§6.3", f"{name}, z = {low} to {high}", stated, found


def selections(model):
    gsmf, link = dg.load_gsmf("tomczak14", as_published=True), dg.SimulationLink("illustris")
    volume = 106.5**3
    log_mstar = gsmf.log_mass(np.log10((np.arange(100_000) + 0.5) / volume), 3.0)
    given = {
        "log_mstar": log_mstar,
        "z": 3.0,
        "log_mstar0": 10.6,
        "volume": volume,
        "gsmf": gsmf,
        "model": model,
    }
    total = dg.weights(**given, link=link, sigma_ran=0.0).sum()
    yield "§2.3.3", "Sum of the probabilities over a complete sample", "1", each(total, ".3f")
    mock = dg.mock_sample(jax.random.key(0), log_mstar, 3.0)
    bins = (
        dg.selections.constant_bin(**given, count=300),
        dg.selections.evolving_bin(**given, count=300, link=link),
    )
    for name, values, stated in (
        ("Median mass at z = 3 from 10^10.6 M☉, constant over evolving rank", mock.log_mstar, "4"),
        ("The same for the star formation rate", mock.log_sfr, "about 4"),
        ("The same for the velocity dispersion", mock.log_dispersion, "about 4"),
    ):
        constant, evolving = (dg.weighted.quantile(values, weights, 0.5) for weights in bins)
        yield "§3", name, stated, each(10 ** (constant - evolving), ".1f")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print("| Where | Quantity | Paper | `rp25` | Default, if different |\n|---|---|---|---|---|")
    for paper, parts in (
        ("RP25", (errors_and_cosmology, halo_ranks, tracks, baryon_limits)),
        ("WT17", (selections,)),
    ):
        for part in parts:
            rows = zip(part(dg.load_model("rp25")), part(dg.Model()), strict=True)
            for (where, *cells), (*_, default) in rows:
                cells.append("" if default == cells[-1] else default)
                print(f"| {paper} {where} | {' | '.join(cells)} |", flush=True)
