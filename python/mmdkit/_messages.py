"""Messages that record the options they name, so that each interface can spell those its way."""

from collections.abc import Callable, Sequence
from string.templatelib import Interpolation, Template, convert
from typing import NamedTuple, Self


class Option(NamedTuple):
    """A keyword argument that a message names, with a value unless that is `...`."""

    name: str
    value: object = ...

    def __str__(self) -> str:
        if self.value is ...:
            return self.name
        value = f'"{self.value}"' if isinstance(self.value, str) else self.value
        return f"{self.name}={value}"


class Message(str):
    """A string that keeps the `Option`s of its template apart from the other text.

    >>> message = Message(t"pass {Option('block_size', 'auto')} for {3:.1f} rows")
    >>> message
    'pass block_size="auto" for 3.0 rows'
    >>> message.format_options(lambda option: f"--{option.name} {option.value}")
    'pass --block_size auto for 3.0 rows'
    """

    segments: tuple[str | Option, ...]

    def __new__(cls, template: str | Template) -> Self:
        segments = tuple(_split_segments(template))
        message = super().__new__(cls, "".join(map(str, segments)))
        message.segments = segments
        return message

    def format_options(self, formatter: Callable[[Option], str]) -> str:
        """Returns the text with each option spelled by `formatter`."""
        return "".join(
            formatter(segment) if isinstance(segment, Option) else segment
            for segment in self.segments
        )


def _split_segments(item: str | Template | Interpolation[object]) -> Sequence[str | Option]:
    if isinstance(item, Message):
        return item.segments
    if isinstance(item, str):
        return [item]
    if isinstance(item, Template):
        return [segment for child in item for segment in _split_segments(child)]
    if isinstance(item.value, Option):
        return [item.value]
    if isinstance(item.value, Message | Template):
        return _split_segments(item.value)
    return [format(convert(item.value, item.conversion), item.format_spec)]


def format_names(names: Sequence[object], max_count: int = 5) -> str:
    """Returns the first `max_count` names, quoted, and the number of others."""
    suffix = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(map(repr, names[:max_count])) + suffix
