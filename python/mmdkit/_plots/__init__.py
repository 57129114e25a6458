"""Plots of results. Matplotlib is optional, so other packages import this one lazily."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError(
        "plots require matplotlib: install mmdkit's plot extra, or matplotlib"
    ) from error
