"""Triton reads this variable when it is first imported. With 0, its tests run on a GPU."""

import os

os.environ.setdefault("TRITON_INTERPRET", "1")
