"""One generator and one loop fit a ring of Gaussians under MMD, GAN and W-GAN objectives."""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn
from torch.nn.functional import logsigmoid

import mmdkit as mk
import mmdkit.torch

MODE_COUNT, LATENT_SIZE, BATCH_SIZE, TEST_SIZE = 6, 4, 256, 1000
KERNEL = sum(mk.RationalQuadratic(bandwidth) for bandwidth in (0.1, 0.3, 1))
SUPPORT_DISTANCES = (0.5, 1, 2, 4, 8)


def sample_mixture(row_count):
    angles = torch.randint(MODE_COUNT, (row_count,)) * (2 * math.pi / MODE_COUNT)
    return 2 * torch.stack([angles.cos(), angles.sin()], dim=1) + 0.25 * torch.randn(row_count, 2)


def build_network(input_size, output_size):
    return nn.Sequential(
        nn.Linear(input_size, 64),
        nn.ReLU(),
        nn.Linear(64, 64),
        nn.ReLU(),
        nn.Linear(64, output_size),
    )


class Objective:
    """The generator minimizes the discrepancy, and the critic, if any, maximizes it."""

    critic_step_count, critic_output_size = 1, 1

    def __init__(self):
        self.critic = build_network(2, self.critic_output_size)
        self.optimizer = torch.optim.Adam(
            self.critic.parameters(), lr=2e-3, betas=(0.5, 0.9), fused=True
        )

    def compute_critic_loss(self, real, fake):
        return -self.compute_discrepancy(real, fake)

    def train_critic(self, real, fake):
        self.optimizer.zero_grad()
        self.compute_critic_loss(real, fake).backward()
        self.optimizer.step()


class FixedMMD(Objective):
    critic_step_count, kernel = 0, KERNEL

    def compute_discrepancy(self, real, fake):
        return mk.torch.mmd2(real, fake, kernel=self.kernel)


class GaussianMMD(FixedMMD):
    kernel = mk.Gaussian(1)


class EnergyMMD(FixedMMD):
    kernel = mk.Energy()


class LearnedMMD(Objective):
    """Concatenates each point with bounded learned features, so the kernel is characteristic."""

    critic_output_size = 4

    def compute_discrepancy(self, real, fake):
        real, fake = (torch.hstack([z, 0.5 * self.critic(z).tanh()]) for z in (real, fake))
        return mk.torch.mmd2(real, fake, kernel=KERNEL)


class GAN(Objective):
    def compute_discrepancy(self, real, fake):
        return logsigmoid(self.critic(real)).mean() + logsigmoid(-self.critic(fake)).mean()


class WGAN(Objective):
    """A gradient penalty keeps the critic approximately 1-Lipschitz."""

    critic_step_count = 3

    def compute_discrepancy(self, real, fake):
        return self.critic(real).mean() - self.critic(fake).mean()

    def compute_critic_loss(self, real, fake):
        interpolated = real.lerp(fake, torch.rand(len(real), 1)).requires_grad_()
        (gradients,) = torch.autograd.grad(
            self.critic(interpolated).sum(), interpolated, create_graph=True
        )
        return 10 * (gradients.norm(dim=1) - 1).relu().square().mean() - self.compute_discrepancy(
            real, fake
        )


TRAINING_OBJECTIVES = {
    "MMD, fixed": FixedMMD,
    "MMD, learned": LearnedMMD,
    "GAN": GAN,
    "W-GAN": WGAN,
}
GRADIENT_OBJECTIVES = {
    "GAN": GAN,
    "W-GAN": WGAN,
    "MMD, Gaussian": GaussianMMD,
    "MMD, energy": EnergyMMD,
}


def fit_generator(objective, step_count):
    """Trains a generator, and returns new samples from it."""
    generator = build_network(LATENT_SIZE, 2)
    optimizer = torch.optim.Adam(generator.parameters(), lr=2e-3, betas=(0.5, 0.9), fused=True)
    for step in range(step_count):
        for group in (*optimizer.param_groups, *objective.optimizer.param_groups):
            group["lr"] = 2e-3 * (1 - step / step_count)
        for _ in range(objective.critic_step_count):
            objective.train_critic(
                sample_mixture(BATCH_SIZE), generator(torch.randn(BATCH_SIZE, LATENT_SIZE)).detach()
            )
        optimizer.zero_grad()
        objective.compute_discrepancy(
            sample_mixture(BATCH_SIZE), generator(torch.randn(BATCH_SIZE, LATENT_SIZE))
        ).backward()
        optimizer.step()
    return generator(torch.randn(TEST_SIZE, LATENT_SIZE)).detach()


def measure_gradient(objective, distance, step_count):
    """Trains the critic on two parallel segments `distance` apart; returns the gradient norm."""
    real, fake = torch.rand(2, 64, 2) * torch.tensor([0.0, 1.0])
    shift = torch.tensor([float(distance), 0.0], requires_grad=True)
    for _ in range(step_count if objective.critic_step_count else 0):
        objective.train_critic(real, fake + shift.detach())
    return (
        torch.autograd.grad(objective.compute_discrepancy(real, fake + shift), shift)[0][0]
        .abs()
        .item()
    )


def save_figure(path, samples, gap_gradients):
    figure = Figure(figsize=(10, 5.2), layout="constrained")
    axes = figure.subplots(2, 3).flat
    for (name, points), ax in zip(samples.items(), axes, strict=False):
        ax.scatter(*points.T, s=3, color="black" if name == "the mixture" else "C0")
        ax.set(title=name, xlim=(-4.5, 4.5), ylim=(-3, 3), aspect=1, xticks=[], yticks=[])
    ax = next(axes)
    for name, values in gap_gradients.items():
        ax.loglog(SUPPORT_DISTANCES, np.median(values, axis=0), "o-", markersize=3, label=name)
    ax.set(title="Gradient across a gap", xlabel="gap between the supports", ylim=(1e-14, 1e2))
    ax.set_xticks(SUPPORT_DISTANCES, map(str, SUPPORT_DISTANCES))
    ax.minorticks_off()
    ax.legend(fontsize="small", loc="lower left")
    figure.savefig(path, dpi=80)


def main(seed_count=5, step_count=2000, figure_path=None):
    test_records, gap_gradients = {}, {name: [] for name in GRADIENT_OBJECTIVES}
    for seed in range(seed_count):
        samples = {}
        for name, objective_class in TRAINING_OBJECTIVES.items():
            torch.manual_seed(seed)
            samples[name] = fit_generator(objective_class(), step_count)
        samples = {"the mixture": sample_mixture(TEST_SIZE), **samples}
        held_out = sample_mixture(TEST_SIZE)
        for name, points in samples.items():
            fixed = mk.mmd_test(held_out, points, kernel=mk.Gaussian(0.5), rng=seed)
            fused = mk.mmd_test(held_out, points, method="fuse", rng=seed)
            test_records.setdefault(name, []).append((fixed.statistic, fixed.reject, fused.reject))
        for name, objective_class in GRADIENT_OBJECTIVES.items():
            gap_gradients[name].append(
                [
                    measure_gradient(objective_class(), distance, step_count // 10)
                    for distance in SUPPORT_DISTANCES
                ]
            )
        if figure_path and seed == 0:
            save_figure(figure_path, samples, gap_gradients)

    for name, records in test_records.items():
        values, fixed_rejections, fused_rejections = np.array(records).T * [[1000], [1], [1]]
        print(
            f"{name}: 1000 MMD² {np.median(values):.2f} ({min(values):.2f} to {max(values):.2f}); "
            f"rejected {fixed_rejections.sum():.0f} of {seed_count} times, "
            f"and {fused_rejections.sum():.0f} by fuse"
        )
    for name, values in gap_gradients.items():
        medians = np.median(values, axis=0)
        print(
            f"gradient of {name} at {SUPPORT_DISTANCES}:", *(f"{median:.1e}" for median in medians)
        )
    return test_records, gap_gradients


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--seeds", dest="seed_count", type=int)
    parser.add_argument("--steps", dest="step_count", type=int)
    parser.add_argument(
        "--picture", dest="figure_path", type=Path, metavar="FILE", help="plots the first seed"
    )
    torch.set_num_threads(1)
    main(**vars(parser.parse_args()))
