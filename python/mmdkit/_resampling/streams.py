"""Independent random streams derived from one seed."""

import enum

import numpy as np


class Stream(enum.IntEnum):
    """Uses of one seed that must be independent of each other and of the null draws."""

    SHUFFLE_X = 1
    SHUFFLE_Y = enum.auto()
    HOLD_OUT_X = enum.auto()
    HOLD_OUT_Y = enum.auto()
    LANDMARKS_X = enum.auto()
    LANDMARKS_Y = enum.auto()
    NORMALS = enum.auto()
    REMAINDER = enum.auto()
    SEGMENTS = enum.auto()  # the first of one stream per segment
    LONG_RUN = 0


def create_rng(seed: int, stream: int) -> np.random.Generator:
    return np.random.default_rng([stream, seed])
