"""The default fit's cost in vectorised NumPy, as the baseline for SciPy.

It borrows the model's fixed operators, and takes what short cuts a fit allows: the convolution is a stored
matrix, densities stay linear, and exponentials are factored over mass and redshift where they can be.
"""

import numpy as np

from diffgal.inference.likelihood import growth
from diffgal.inference.likelihood.forward_model import OUTPUT_STEP

LN10 = np.log(10)
B_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
ANCHORS = {
    "log_phi_sf": (0, 1, 3, 7),
    "alpha": (0, 2, 7),
    "log_mc": (0, 1, 3, 7),
    "log_phi_q": (0, 1, 2, 4),
    "d_log_mc": (0, 2),
}


def basis(z, count):
    z = np.asarray(z, float)
    return np.stack([z**0, z / (1 + z), z, np.log10(1 + z)][:count], axis=1)


class FiveComponents:
    """Star-forming and quiescent φ on a grid of redshift and mass."""

    def __init__(self, names, z, log_m):
        self.trends = np.zeros((len(ANCHORS), len(z), len(names)))
        for trend, (name, anchors) in zip(self.trends, ANCHORS.items(), strict=True):
            columns = [names.index(f"{name}_z{anchor}") for anchor in anchors]
            trend[:, columns] = basis(z, len(anchors)) @ np.linalg.inv(basis(anchors, len(anchors)))
        self.constants = [names.index(name) for name in ("beta", "d_sf2", "d_q1", "d_q3", "beta_q3_ratio")]
        self.a, self.ln_m = 1 / (1 + z[:, None]), LN10 * (log_m - 10)

    def __call__(self, values):
        forming, alpha, log_mc, quiescent, d_log_mc = (self.trends @ values)[..., None]
        beta, d_sf2, d_q1, d_q3, ratio = values[self.constants]
        ln_mc, ln_mq = LN10 * (log_mc - 10), LN10 * (log_mc + d_log_mc - 10)

        def power(exponent, ln_scale):
            return np.exp(exponent * self.ln_m) * np.exp(-exponent * ln_scale)

        def schechter(ln_power_law, cutoff):
            return np.exp(np.maximum(ln_power_law - cutoff, -300))  # Underflow is slow.

        shared = schechter((alpha + 1) * (self.ln_m - ln_mc), power(beta, ln_mc))
        rise = (alpha + 3 - self.a) * (self.ln_m - ln_mq)
        red = schechter(rise, power(beta, ln_mq)) + 10**d_q3 * schechter(rise, power(beta * ratio, ln_mq))
        red += 10 ** (d_q1 - 2 * (1 - self.a)) * shared
        return LN10 * 10**forming * shared * (1 + power(1, ln_mc - LN10 * d_sf2)), LN10 * 10**quiescent * red


class Baseline:
    """`cost(position)` equals the model's, and is half the sum of the squares of `residuals(position)`."""

    def __init__(self, model):
        self.lattice, self.noise, self.survey = model.forward, model.noise, model.survey
        names, priors = model.space.names, list(model.space.priors.values())
        self.location, self.width = np.array([(prior.location, prior.width) for prior in priors]).T
        self.logarithmic = np.array([prior.logarithmic for prior in priors])
        self.offsets = [
            [names.index(f"{kind}_offset_{s}") for s in model.survey_labels] for kind in ("mass", "phi")
        ]
        self.on_lattice = FiveComponents(names, self.lattice.z, self.lattice.log_m)
        self.for_growth = FiveComponents(names, growth._Z, growth._LOG_M)

        scatter = model.parametrisation.scatter.template.build()
        sigma = np.asarray(scatter.total(self.lattice.z))[:, None, None]
        outputs = self.lattice.first_log_m + OUTPUT_STEP * np.arange(len(self.lattice.to_spline))
        offset, step = self.lattice.log_m[:, None] - outputs, OUTPUT_STEP / 2
        kernel = np.exp(-0.5 * (offset / sigma) ** 2) * step / (np.sqrt(2 * np.pi) * sigma)
        self.kernel = np.where((offset > -37.5 * step) & (offset < 28.5 * step), kernel, 0)
        self.point_survey = self.survey[self.lattice.point_row]
        self.shared_index = (self.noise.shell[:, None] * 4 + np.arange(4)).ravel()

        # A symmetric root of each shell's inverse correlation: (I - W F Wᵀ) √precision.
        self.w = self.noise.loadings / np.sqrt(self.noise.precision)[:, None]
        gram = np.zeros((self.noise.shells, 4, 4))
        np.add.at(gram, self.noise.shell, self.w[:, :, None] * self.w[:, None, :])
        values, vectors = np.linalg.eigh(gram)
        self.f = np.einsum("sij,sj,skj->sik", vectors, 1 / (1 + np.sqrt(1 - values)), vectors)

    def _predict(self, values):
        lattice = self.lattice
        forming, quiescent = (np.stack(self.on_lattice(values), axis=1) @ self.kernel).transpose(1, 0, 2)
        sheets = {"star_forming": forming, "quiescent": quiescent, "all": forming + quiescent}
        means = []
        for (_, population), operator, weights in zip(
            lattice.sheets, lattice.to_shells, lattice.shell_weights, strict=True
        ):
            nodes = np.exp(operator @ np.log(sheets[population] + 1e-30)).reshape(*weights.shape[:2], -1)
            means.append(np.einsum("gs,gsm->sm", weights[..., 0], nodes))
        coefficients = np.log(np.concatenate(means)) @ lattice.to_spline
        mass_offset, phi_offset = values[self.offsets]
        where = (lattice.point_log_m - lattice.first_log_m - mass_offset[self.point_survey]) / OUTPUT_STEP
        cell = where.astype(int).clip(0, coefficients.shape[1] - 4)
        t, start = (where - cell).clip(0, 1), lattice.point_shell * coefficients.shape[1] + cell
        c0, c1, c2, c3 = B_SPLINE @ coefficients.take(start + np.arange(4)[:, None])
        phi = np.bincount(lattice.point_row, lattice.point_weight * np.exp(c0 + t * (c1 + t * (c2 + t * c3))))
        return np.log10(phi) + phi_offset[self.survey]

    def _parts(self, position):
        noise, values = self.noise, self.location + self.width * position
        values[self.logarithmic] = np.exp(values[self.logarithmic])
        log_phi = self._predict(values)
        miss = log_phi - noise.log_phi
        misses = noise.slope * miss + noise.bend * (np.sqrt(miss**2 + noise.knee**2) - noise.knee)
        misses[noise.counted] = np.sqrt(
            2 * np.exp(LN10 * log_phi[noise.counted] + noise.ln_exposure)
        )  # limits
        scaled = misses / noise.tails
        deviates = noise.tails * np.arcsinh(scaled)
        shared = np.bincount(self.shared_index, (noise.loadings * deviates[:, None]).ravel())
        log_n = np.log10(sum(self.for_growth(values)) @ growth._ABOVE + 1e-9)
        loss = np.diff(log_n, axis=0) / np.diff(growth._Z)[:, None]
        return scaled, deviates, shared, np.logaddexp(0, (loss.ravel() + growth._MARGIN) / growth._TOLERANCE)

    def cost(self, position):
        scaled, deviates, shared, shrinking = self._parts(position)
        squares = position @ position + self.noise.precision @ deviates**2 - shared @ shared
        return (squares + np.log1p(scaled**2).sum()) / 2 + shrinking.sum()

    def residuals(self, position):
        scaled, deviates, shared, shrinking = self._parts(position)
        common = np.einsum("sij,sj->si", self.f, shared.reshape(-1, 4))[self.noise.shell]
        white = np.sqrt(self.noise.precision) * deviates - np.einsum("ni,ni->n", self.w, common)
        tails = np.sign(scaled) * np.sqrt(np.log1p(scaled**2))
        return np.concatenate([position, white, tails, np.sqrt(2 * shrinking)])
