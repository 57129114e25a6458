"""Seeded tensors, and dense PyTorch references for the losses."""

import numpy as np
import torch


def generate_tensor(*shape, seed=0, dtype=torch.float64, shift=0.0):
    values = np.random.default_rng(seed).normal(shift, size=shape)
    return torch.tensor(values).to(dtype).requires_grad_()


def compute_dense_gram(a, b, bandwidths):
    squares = (a[:, None] - b).square().sum(dim=2)
    return sum(torch.exp(-squares / (2 * bandwidth**2)) for bandwidth in bandwidths)


def compute_dense_mmd2(x, y, bandwidths):
    def compute_within_mean(z):
        return compute_dense_gram(z, z, bandwidths)[~torch.eye(len(z), dtype=torch.bool)].mean()

    return (
        compute_within_mean(x)
        + compute_within_mean(y)
        - 2 * compute_dense_gram(x, y, bandwidths).mean()
    )


def compute_dense_hsic(x, y, bandwidth_x, bandwidth_y):
    centering = torch.eye(len(x), dtype=x.dtype) - 1 / len(x)
    gram_x, gram_y = (
        compute_dense_gram(x, x, [bandwidth_x]),
        compute_dense_gram(y, y, [bandwidth_y]),
    )
    return (gram_x @ centering @ gram_y @ centering).trace() / len(x) ** 2
