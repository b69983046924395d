"""Checks of the arguments that the public functions share."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from functools import wraps
from numbers import Integral, Real
from typing import Any, ParamSpec, TypeVar

import numpy as np

from gpsysid.errors import DataError, OptionError, UnknownOptionError

#: What other tools call the options, for the hint in an error.
_ELSEWHERE = {"order": "lags", "n": "lags", "na": "lags", "nb": "lags", "nk": "delay"}

P = ParamSpec("P")
R = TypeVar("R")


def usage(example: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A decorator that answers a call of the wrong form, such as fit(u, y), with an `example` of the right one."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)
        any_keyword = any(one.kind is one.VAR_KEYWORD for one in signature.parameters.values())

        @wraps(function)
        def checked(*arguments: P.args, **keywords: P.kwargs) -> R:
            if not any_keyword:
                refuse_unknown(keywords, [name for name in signature.parameters if name != "self"])
            try:
                signature.bind(*arguments, **keywords)
            except TypeError as error:
                raise DataError(f"Write the call as {example}, with any options by name ({error}).") from None
            return function(*arguments, **keywords)

        return checked

    return decorate


def is_whole(value: Any, least: float = -math.inf) -> bool:
    """Whether `value` is an integer of at least `least`. True and False are not."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def is_number(value: Any, above: float = -math.inf) -> bool:
    """Whether `value` is a finite real number greater than `above`. True and False are not."""
    return isinstance(value, Real) and not isinstance(value, bool) and above < float(value) < math.inf


def whole_number(value: Any, name: str, least: int = 1, most: int | None = None) -> int:
    """`value` as an int from `least` up, or from `least` to `most`."""
    if not is_whole(value, least) or (most is not None and value > most):
        bounds = f"of at least {least:,}" if most is None else f"from {least:,} to {most:,}"
        raise OptionError(f"{name} must be a whole number {bounds}; got {value!r}.")
    return int(value)


def fraction(value: Any, name: str, example: float) -> float:
    """`value` as a float strictly between 0 and 1."""
    if not is_number(value, 0) or value >= 1:
        raise OptionError(f"{name} must lie between 0 and 1, such as {example}; got {value!r}.")
    return float(value)


def checked_dt(dt: Any) -> float:
    """`dt` as a positive, finite float."""
    if not is_number(dt, 0):
        raise DataError(f"dt must be a positive, finite number, the time between samples; got {dt!r}.")
    return float(dt)


def delays(value: Any, inputs: int) -> tuple[int, ...]:
    """One whole number of samples for each input, from that or from one for all."""
    each = for_each_input("delay", value, inputs)
    if not all(map(is_whole, each)):
        raise OptionError(f"delay must be a whole number of samples, or one for each input; got {value!r}.")
    return tuple(map(int, each))


def grid(values: Any, name: str) -> np.ndarray:
    """A number or a sequence of them as a new, finite (points,) array."""
    array = np.atleast_1d(np.asarray(values))
    if array.dtype.kind not in "fiu" or array.ndim != 1 or not array.size or not np.isfinite(array).all():
        raise OptionError(f"{name} must be a real, finite number or a one-dimensional array of them.")
    return array.astype(float)


def channel(given: str | int | None, names: Sequence[str], option: str) -> int:
    """The position of a signal given by name or position; it may be left out where there is only one."""
    if given is None and len(names) == 1:
        return 0
    if given in names:
        return names.index(given)
    if isinstance(given, Integral) and 0 <= int(given) < len(names):
        return int(given)
    raise OptionError(f"Give {option}= as one of {list(names)}, or its position; got {given!r}.")


def same_order(given: Sequence[Any], expected: Sequence[str], what: str) -> None:
    """Refuse signals that carry the model's names in other places. Names that the model does not know pass."""
    if any(name in expected and name != wanted for name, wanted in zip(given, expected, strict=False)):
        raise DataError(
            f"The signals of {what} are {list(given)}, but the model's are {list(expected)}: "
            "some are swapped. Pass them in the model's order."
        )


def default_names(stem: str, count: int) -> tuple[str, ...]:
    """u for one signal; u1, u2, ... for several."""
    return (stem,) if count == 1 else tuple(f"{stem}{k + 1}" for k in range(count))


def signal_names(source: Any, stem: str, count: int) -> tuple[str, ...]:
    """The labels of a pandas `source` if they are `count` strings, and otherwise the `default_names`."""
    labels = list(source.columns) if hasattr(source, "columns") else [getattr(source, "name", None)]
    named = len(labels) == count and all(isinstance(label, str) for label in labels)
    return tuple(map(str, labels)) if named else default_names(stem, count)


def refuse_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    """Refuse any of the `given` keywords that is not `known`, with a hint at the nearest."""
    known = list(known)
    for name in given:
        if name not in known:
            raise UnknownOptionError(
                f"There is no option {name!r}.{_hint(name, known)} The options are {', '.join(known)}."
            )


def choice(name: str, value: Any, allowed: Sequence[Any]) -> Any:
    """`value` if it is one of `allowed`; None for "auto"."""
    value = bool(value) if isinstance(value, np.bool_) else value
    if not isinstance(value, str | bool) or value not in allowed:
        raise OptionError(
            f"{name}={value!r} is not valid.{_hint(value, allowed)} Use one of {', '.join(map(repr, allowed))}."
        )
    return None if value == "auto" else value


def per_input(name: str, value: Sequence[Any], inputs: int) -> Sequence[Any]:
    """`value`, if it has one entry an input."""
    if len(value) != inputs:
        raise OptionError(
            f"{name} has {len(value)} entries, but the data has {inputs} inputs. Give one, or one an input."
        )
    return value


def for_each_input(name: str, value: Any, inputs: int) -> Sequence[Any]:
    """One entry an input, from a sequence of that many or from one `value` for all."""
    several = isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1
    return per_input(name, list(value), inputs) if several else [value] * inputs


def _hint(value: Any, allowed: Iterable[Any]) -> str:
    word = str(value).lower()
    close = get_close_matches(_ELSEWHERE.get(word, word), [one for one in allowed if isinstance(one, str)], n=1)
    return f" Did you mean {close[0]!r}?" if close else ""
