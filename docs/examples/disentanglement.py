"""An HSIC penalty moves a digit's lighting from an autoencoder's code to one unpenalized unit."""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import load_digits
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

import mmdkit as mk
import mmdkit.torch

PENALTY_WEIGHTS = {"no penalty": 0.0, "HSIC penalty": 0.2}
BATCH_SIZE, CODE_SIZE = 256, 8


def apply_lighting(images):
    """Returns the lit images and their random light directions, from left (-1) to right (1)."""
    light = 2 * torch.rand(len(images), 1) - 1
    return images + light * torch.linspace(-0.5, 0.5, 8).repeat(8), light


def build_network(input_size, output_size):
    return nn.Sequential(nn.Linear(input_size, 128), nn.ELU(), nn.Linear(128, output_size))


def train_encoder(digits, weight, step_count):
    """The penalty excludes the last unit. The light direction is not an input of either network."""
    encoder, decoder = build_network(64, CODE_SIZE + 1), build_network(CODE_SIZE + 1, 64)
    optimizer = torch.optim.Adam(
        [*encoder.parameters(), *decoder.parameters()], lr=5e-3, fused=True
    )
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    hsic_loss = mk.torch.HSICLoss(normalize=True)
    for _ in range(step_count):
        images, light = apply_lighting(digits[torch.randperm(len(digits))[:BATCH_SIZE]])
        units = encoder(images)
        loss = nn.functional.mse_loss(decoder(units), images)
        if weight:
            loss = loss + weight * hsic_loss(units[:, :CODE_SIZE], light)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    return encoder.requires_grad_(False)


def run_trial(seed, weight, step_count):
    """Returns the metrics, codes and light directions of the held-out images."""
    torch.manual_seed(seed)
    digits = load_digits()
    images = torch.tensor(digits.data / 16).float()
    train_indices, test_indices = torch.randperm(len(images)).split([1200, 597])
    encoder = train_encoder(images[train_indices], weight, step_count)
    images, light = apply_lighting(images)
    units, light, train_indices, test_indices = (
        tensor.numpy() for tensor in (encoder(images), light, train_indices, test_indices)
    )
    code, free_unit = units[:, :CODE_SIZE], units[:, CODE_SIZE:]

    def score_probe(probe, inputs, target):
        return probe.fit(inputs[train_indices], target[train_indices]).score(
            inputs[test_indices], target[test_indices]
        )

    metrics = {
        "hsic_test p-value": mk.hsic_test(code[test_indices], light[test_indices], rng=seed).pvalue,
        "R² of the light from the code": score_probe(LinearRegression(), code, light),
        "R² of the light from the unpenalized unit": score_probe(
            LinearRegression(), free_unit, light
        ),
        "digit accuracy from the code": score_probe(KNeighborsClassifier(), code, digits.target),
    }
    return metrics, code[test_indices], light[test_indices]


def save_figure(path, trials):
    figure = Figure(figsize=(8, 3.3), layout="constrained")
    for ax, (name, (metrics, code, light)) in zip(
        figure.subplots(1, 2), trials.items(), strict=True
    ):
        projection = PLSRegression(2).fit(code, light).transform(code)
        scatter = ax.scatter(*projection.T, c=light, s=9, cmap="coolwarm")
        ax.set(title=f"{name}: p = {metrics['hsic_test p-value']:.3g}", xticks=[], yticks=[])
        ax.set_xlabel("the code's direction that best shows the light")
    figure.colorbar(scatter, label="light")
    figure.savefig(path, dpi=80)


def main(seed_count=5, step_count=1000, figure_path=None):
    trials = {
        name: [run_trial(seed, PENALTY_WEIGHTS[name], step_count) for seed in range(seed_count)]
        for name in PENALTY_WEIGHTS
    }
    if figure_path:
        save_figure(figure_path, {name: seed_trials[0] for name, seed_trials in trials.items()})
    summaries = {}
    for name, seed_trials in trials.items():
        print(name)
        summaries[name] = {
            key: [trial[0][key] for trial in seed_trials] for key in seed_trials[0][0]
        }
        for key, values in summaries[name].items():
            print(f"  {key}: {np.median(values):.3f} ({min(values):.3f} to {max(values):.3f})")
    return summaries


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--seeds", dest="seed_count", type=int)
    parser.add_argument("--steps", dest="step_count", type=int)
    parser.add_argument(
        "--picture", dest="figure_path", type=Path, metavar="FILE", help="plots the first seed"
    )
    torch.set_num_threads(1)
    main(**vars(parser.parse_args()))
