"""Variables that depend on each other through others, for the conditional independence test."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

LINKS = (np.positive, np.square, lambda t: t**3, np.tanh, lambda t: np.exp(-np.abs(t)))
LINK_PAIRS = list(itertools.product(LINKS, repeat=2))
BURN_IN_ROWS = 500


class Model(NamedTuple):
    """x and y are each link(compute_effect(z) + noise_deviation * noise), for five normal z."""

    compute_effect: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    noise_deviation: float
    has_category: bool = False  # a sixth column of z holds -1, 0 or 1, and x is binary


class Sample(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray


def _evaluate_random_network(z: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    hidden = np.tanh(0.7 * z @ rng.normal(size=(5, 8)) + rng.normal(size=8))
    return hidden @ rng.normal(size=8) / 2


MODELS = {
    "mean": Model(lambda z, _: z.mean(axis=1), 1.0),
    "sum": Model(lambda z, _: z.sum(axis=1) / 5**0.5, 0.3),
    "sine": Model(lambda z, _: np.sin(2 * z[:, 0]), 0.3),
    "product": Model(lambda z, _: z[:, 0] * z[:, 4], 0.5),
    "category": Model(lambda z, _: z[:, 5] * z[:, 0], 1.0, has_category=True),
    "five sines": Model(lambda z, _: 0.4**0.5 * np.sin(2 * z).sum(axis=1), 0.5),
    "interactions": Model(
        lambda z, _: (z[:, 0] * z[:, 1] + np.sin(z[:, 2] + z[:, 3]) + np.abs(z[:, 4])) / 1.3, 0.7
    ),
    "network": Model(_evaluate_random_network, 0.5),
}


def generate_noise(
    rng: np.random.Generator, row_count: int, correlation: float = 0.0
) -> np.ndarray:
    """Returns two standard normal variables."""
    noise = rng.normal(size=(2, row_count))
    noise[1] = correlation * noise[0] + (1 - correlation**2) ** 0.5 * noise[1]
    return noise


def generate_sample(name: str, row_count: int, seed: int, correlation: float = 0.0) -> Sample:
    """Consecutive seeds cycle through the 25 pairs of links."""
    model, rng = MODELS[name], np.random.default_rng([seed, list(MODELS).index(name), row_count])
    z = rng.normal(size=(row_count, 5))
    if model.has_category:
        z = np.column_stack([z, rng.integers(-1, 2, row_count)])
    effect = model.compute_effect(z, rng)
    x, y = effect + model.noise_deviation * generate_noise(rng, row_count, correlation)
    x_link, y_link = LINK_PAIRS[seed % len(LINK_PAIRS)]
    return Sample((x > 0) * 1.0 if model.has_category else x_link(x), y_link(y), z)


def generate_series(
    rng: np.random.Generator, row_count: int, coefficient: float, correlation: float = 0.0
) -> Sample:
    """z and the noise of x and y are AR(1) processes of unit variance."""
    length = BURN_IN_ROWS + row_count
    innovations = np.vstack([generate_noise(rng, length, correlation), rng.normal(size=length)])
    series = lfilter([(1 - coefficient**2) ** 0.5], [1, -coefficient], innovations)
    a, b, z = series[:, BURN_IN_ROWS:]
    return Sample(np.sin(z) + a, z + b, z)


GRAPH_EDGES = {(0, 2), (1, 2), (2, 3), (3, 4)}


def generate_graph_data(row_count: int, seed: int) -> np.ndarray:
    """Returns five variables whose `GRAPH_EDGES` are non-linear, and all identifiable."""
    a, b, *noise = np.random.default_rng(seed).normal(size=(5, row_count))
    c = a**2 / 2 + np.sin(2 * b) + 0.5 * noise[0]
    d = 2 * np.tanh(c) + 0.7 * noise[1]
    return np.column_stack([a, b, c, d, np.abs(d) + 0.7 * noise[2]])


def list_directed_edges(matrix: np.ndarray) -> set[tuple[int, int]]:
    """Reads causal-learn's adjacency matrix. An undirected edge gives both directions."""
    return {(int(tail), int(head)) for tail, head in np.argwhere(matrix == -1)}
