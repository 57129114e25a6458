"""An MMD penalty on learned features adapts a digit classifier to badly lit images."""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from torch import nn

import mmdkit as mk
import mmdkit.torch

PENALTY_WEIGHTS = {"source only": 0.0, "MMD penalty": 1.0}
BATCH_SIZE = 128


def degrade_images(images):
    """Reduces the contrast, and adds noise and a glare that increases to the right."""
    glare = torch.linspace(0, 0.8, 8).repeat(8)
    return 0.5 * images + glare + 0.05 * torch.randn_like(images)


def load_domains():
    """Returns labeled source images, unlabeled target images, and held-out target images."""
    digits = load_digits()
    images, labels = torch.tensor(digits.data / 16).float(), torch.tensor(digits.target)
    source, target, test = torch.randperm(len(images)).split([700, 600, 497])
    return (
        (images[source], labels[source]),
        degrade_images(images[target]),
        (degrade_images(images[test]), labels[test]),
    )


def train_classifier(source, target, weight, step_count):
    features = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 32), nn.ReLU())
    model = nn.Sequential(features, nn.Linear(32, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3, fused=True)
    mmd_loss = mk.torch.MMDLoss(median_multiples=(0.25, 0.5, 1))
    for _ in range(step_count):
        images, labels = source
        batch = torch.randperm(len(images))[:BATCH_SIZE]
        source_features = features(images[batch])
        target_features = features(target[torch.randperm(len(target))[:BATCH_SIZE]])
        loss = nn.functional.cross_entropy(model[1](source_features), labels[batch])
        if weight:
            loss = loss + weight * mmd_loss(source_features, target_features)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return model.requires_grad_(False)


def save_figure(path, source, test, features, accuracies):
    figure = Figure(figsize=(10, 3.3), layout="constrained")
    digits_ax, *feature_axes = figure.subplots(1, 3)
    rows = [
        torch.hstack([images[labels == digit][0].view(8, 8) for digit in range(4)])
        for images, labels in (source, test)
    ]
    digits_ax.imshow(torch.vstack(rows).numpy(), cmap="gray")
    digits_ax.set(title="Source (top) and target digits", xticks=[], yticks=[])
    for ax, name in zip(feature_axes, PENALTY_WEIGHTS, strict=True):
        pca = PCA(2).fit(np.vstack(features[name]))
        for label, rows in zip(("source", "held-out target"), features[name], strict=True):
            ax.scatter(*pca.transform(rows).T, s=5, alpha=0.6, label=label)
        ax.set(title=f"Features, {name}: {accuracies[name][0]:.0%} right", xticks=[], yticks=[])
    feature_axes[0].legend(markerscale=2)
    figure.savefig(path, dpi=80)


def main(seed_count=5, step_count=600, figure_path=None):
    accuracies, features = {name: [] for name in PENALTY_WEIGHTS}, {}
    for seed in range(seed_count):
        for name, weight in PENALTY_WEIGHTS.items():
            torch.manual_seed(seed)
            source, target, test = load_domains()
            model = train_classifier(source, target, weight, step_count)
            accuracies[name].append((model(test[0]).argmax(1) == test[1]).float().mean().item())
            features[name] = model[0](source[0]).numpy(), model[0](test[0]).numpy()
        if figure_path and seed == 0:
            save_figure(figure_path, source, test, features, accuracies)
    for name, values in accuracies.items():
        print(f"{name}: accuracy {np.mean(values):.1%} ({min(values):.1%} to {max(values):.1%})")
    return accuracies


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--seeds", dest="seed_count", type=int)
    parser.add_argument("--steps", dest="step_count", type=int)
    parser.add_argument(
        "--picture", dest="figure_path", type=Path, metavar="FILE", help="plots the first seed"
    )
    torch.set_num_threads(1)
    main(**vars(parser.parse_args()))
