"""Rounding a layer's weights so that its outputs change little, which the nearest levels do not achieve."""

from typing import Any

import numpy as np

from jdarknet.ops import int8

_PATCHES_A_TERM = 2  # with fewer, their covariance is mostly chance
_DAMPING = 0.02  # of the mean variance, for the inputs that calibration did not see


def _compensated(exact: np.ndarray, patches: np.ndarray) -> np.ndarray:
    """Levels [groups, terms, filters] for patches [groups, any, terms], by the method of GPTQ (Frantar et al., 2022).

    The terms are rounded in turn, and the later ones make up for each error as far as their inputs go with its own.
    """
    centred = patches - patches.mean(1, keepdims=True)
    covariance = (centred.mT @ centred).astype(float)
    damping = _DAMPING * covariance.diagonal(0, 1, 2).mean(1) + 1e-30
    covariance += damping[:, None, None] * np.eye(exact.shape[1])
    factor = np.linalg.cholesky(np.linalg.inv(covariance))
    shares = (factor / factor.diagonal(0, 1, 2)[:, None]).astype(np.float32)
    levels, errors = exact.round(), np.zeros_like(exact)
    is_peak = abs(levels) == int8.WEIGHT_LEVELS  # it sets its filter's scale, and so must stay
    for term in range(exact.shape[1]):
        wanted = exact[:, term] - (shares[:, term, None, :term] @ errors[:, :term])[:, 0]
        nearest = wanted.round().clip(-int8.WEIGHT_LEVELS, int8.WEIGHT_LEVELS)
        levels[:, term] = np.where(is_peak[:, term], levels[:, term], nearest)
        errors[:, term] = wanted - levels[:, term]
    return levels


def rounded(arrays: dict[str, Any], patches: np.ndarray) -> dict[str, Any]:
    """The biases take up what the rounding would add to the mean of each output."""
    weights = arrays["weights"]
    (count, taps, channels), (depth, filters) = patches.shape, weights.shape[-2:]
    groups, terms = channels // depth, taps * depth

    def by_group(weights: Any) -> np.ndarray:
        return weights.reshape(terms, groups, -1).swapaxes(0, 1)

    patches = patches.reshape(count, taps, groups, depth).transpose(2, 0, 1, 3).reshape(groups, count, terms)
    exact = by_group(int8.in_steps(weights))
    levels: Any = _compensated(exact, patches) if count >= _PATCHES_A_TERM * terms else exact.round()
    result = int8.from_levels(levels.swapaxes(0, 1).reshape(weights.shape), int8.filter_peaks(weights))
    shift = patches.mean(1, keepdims=True) @ by_group(result - weights)
    return {"weights": result, "biases": arrays["biases"] - shift.reshape(filters)}
