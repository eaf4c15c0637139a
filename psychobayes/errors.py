"""What psychobayes raises and warns, and helpers that word those messages."""

import contextlib
import difflib
import numbers
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar

_doubts: ContextVar[list[str] | None] = ContextVar("doubts", default=None)


class DataError(ValueError):
    """The data cannot be read as asked. The message names the cause and the mend."""


class ModelError(ValueError):
    """The model cannot be built or used as asked. The message names the cause and the mend."""


class ConvergenceWarning(UserWarning):
    """A sampler or optimizer stopped before its result could be trusted."""


def doubt(message: str, stacklevel: int = 1) -> None:
    """Give a `ConvergenceWarning`, unless the caller collects them."""
    if (found := _doubts.get()) is None:
        warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)
    else:
        found.append(message)


@contextlib.contextmanager
def collected_doubts() -> Iterator[list[str]]:
    """Unlike catching warnings, this is safe among threads."""
    found: list[str] = []
    token = _doubts.set(found)
    try:
        yield found
    finally:
        _doubts.reset(token)


def listing(values: Iterable[object], most: int = 8) -> str:
    """The first few values, with a count of the rest."""
    shown = [str(value) for value in values]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = {str(value).casefold(): str(value) for value in known}
    close = difflib.get_close_matches(str(name).casefold(), names, n=1)
    return f"Did you mean {names[close[0]]!r}?" if close else f"Known: {listing(names.values())}."


def check_known(names: Iterable[object], known: Collection[object], problem: str) -> None:
    for name in names:
        if name not in known:
            raise ModelError(f"{problem} {name!r}. {suggestion(name, known)}")


def check_whole(name: str, value: object, least: int) -> None:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ModelError(f"{name}= must be a whole number of at least {least}, not {value!r}.")
