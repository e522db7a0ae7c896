"""The sampler's coordinates may be a poor fit, but they must never change the posterior."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime

from diffgal.inference.parameters.priors import lognormal, normal
from diffgal.inference.parameters.space import NamedParameter, ParameterSpace
from diffgal.inference.sampling.geometry import Cutoff, Geometry, learn_geometry, linear_geometry


@given(st.integers(0, 10**6))
def test_it_is_a_bijection_of_constant_volume(seed):
    random = np.random.default_rng(seed)
    slopes, bends = np.array([0.5, -0.3, 0, 0]), np.zeros((4, 2, 2))
    bends[2:] = random.normal(0, 0.2, (2, 2, 2))
    bends += bends.transpose(0, 2, 1)
    cutoff = Cutoff(random.normal(size=4), slopes, np.array([0.3, 0.7, 0, 0]), np.array([2, -1 / 0.3, 0, 0]))
    steps = np.eye(4) + random.normal(0, 0.15, (4, 4))
    geometry = Geometry(cutoff, random.normal(size=4), steps, bends)
    point, gradient = random.normal(size=(2, 4))
    jacobian = approx_fprime(point, geometry.position)
    np.testing.assert_allclose(geometry.point(geometry.position(point)), point, atol=1e-9)
    assert np.linalg.det(jacobian) == pytest.approx(np.linalg.det(steps), rel=1e-4)
    np.testing.assert_allclose(geometry.position_gradient(point, gradient @ jacobian), gradient, atol=1e-4)


def test_a_curved_ridge_is_straightened():
    space = ParameterSpace(
        (
            NamedParameter("sigma_shmr", lognormal(0.15, 0.5), "scatter"),
            NamedParameter("log_mc", normal(0, 1), "shape"),
        )
    )
    x, across = np.random.default_rng(0).standard_normal((2, 2000))
    positions = np.column_stack([x, x**2 + 0.1 * across])
    gradients = np.column_stack([x - 20 * x * across, 10 * across])
    learnt = learn_geometry(space, positions, gradients, linear_geometry(space, np.zeros(2), np.eye(2)))
    assert abs(np.corrcoef(learnt.point(positions)[:, 1], across)[0, 1]) > 0.9
