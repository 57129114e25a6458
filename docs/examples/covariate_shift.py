"""Importance weights fit a linear classifier to the region where it will be used."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

import mmdkit as mk

ROW_COUNT = 2000
SOURCE_MEAN, SOURCE_DEVIATION = np.array([-0.7, 0.0]), 1.0
TARGET_MEAN, TARGET_DEVIATION = np.array([1.0, 0.0]), 0.6


def compute_boundary(first_column):
    return first_column**2 - 1


def generate_rows(rng, mean, deviation):
    """The labels follow one rule in both domains, and a linear model cannot represent it."""
    rows = rng.normal(mean, deviation, size=(ROW_COUNT, 2))
    return rows, rows[:, 1] + 0.2 * rng.normal(size=ROW_COUNT) > compute_boundary(rows[:, 0])


def compute_density_ratio(rows):
    source_squares = (((rows - SOURCE_MEAN) / SOURCE_DEVIATION) ** 2).sum(axis=1)
    target_squares = (((rows - TARGET_MEAN) / TARGET_DEVIATION) ** 2).sum(axis=1)
    return (
        np.exp((source_squares - target_squares) / 2) * (SOURCE_DEVIATION / TARGET_DEVIATION) ** 2
    )


def save_figure(path, source, labels, weightings, models, accuracies):
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    grid = np.linspace(-3.5, 3, 100)
    for ax, name in zip(figure.subplots(1, 2), weightings, strict=False):
        ax.scatter(
            *source.T, s=4 * weightings[name], c=np.where(labels, "C0", "C1"), alpha=0.5, lw=0
        )
        (first, second), intercept = models[name].coef_[0], models[name].intercept_[0]
        ax.plot(grid, compute_boundary(grid), "k:", label="true boundary")
        ax.plot(grid, -(first * grid + intercept) / second, "k", label="classifier")
        title = f"Source rows, {name}: {accuracies[name][0]:.0%} on the target"
        ax.set(xlim=(-3.5, 3), ylim=(-3, 3), xticks=[], yticks=[])
        ax.set_title(title, fontsize="medium")
    figure.axes[1].legend(loc="lower left")
    figure.savefig(path, dpi=80)


def main(seed_count=5, figure_path=None):
    accuracies = {}
    for seed in range(seed_count):
        rng = np.random.default_rng(seed)
        source, labels = generate_rows(rng, SOURCE_MEAN, SOURCE_DEVIATION)
        target, _ = generate_rows(rng, TARGET_MEAN, TARGET_DEVIATION)
        test_rows, test_labels = generate_rows(rng, TARGET_MEAN, TARGET_DEVIATION)
        weightings = {
            "no weights": np.ones(ROW_COUNT),
            "estimated weights": mk.estimate_importance_weights(source, target),
            "true weights": compute_density_ratio(source),
        }
        models = {
            name: LogisticRegression().fit(source, labels, sample_weight=weights)
            for name, weights in weightings.items()
        }
        for name, model in models.items():
            accuracies.setdefault(name, []).append(model.score(test_rows, test_labels))
        if figure_path and seed == 0:
            save_figure(figure_path, source, labels, weightings, models, accuracies)
    for name, values in accuracies.items():
        print(f"{name}: accuracy {np.mean(values):.1%} ({min(values):.1%} to {max(values):.1%})")
    return accuracies


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--seeds", dest="seed_count", type=int)
    parser.add_argument(
        "--picture", dest="figure_path", type=Path, metavar="FILE", help="plots the first seed"
    )
    main(**vars(parser.parse_args()))
