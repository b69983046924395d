"""The uncertainty of a curve or a number, worked out on demand and in bounded memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from statistics import NormalDist

import numpy as np

from gpsysid.arguments import fraction
from gpsysid.errors import UnstableError

Band = tuple[np.ndarray, np.ndarray]

#: Gives, afresh at each call, the same draws of a curve as consecutive blocks of its axis: (draws, points, ...).
Blocks = Callable[[], Iterator[np.ndarray]]

#: Numbers in a block: few enough to stay near the processor's cache.
BLOCK_VALUES = 1 << 20


def block_rows(length: int, width: int, least: int = 1) -> list[slice]:
    """Consecutive slices of range(`length`), each of about `BLOCK_VALUES` numbers at `width` numbers a row."""
    size = max(least, BLOCK_VALUES // width)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


def check_bounded(draws: np.ndarray) -> None:
    """Refuse draws that have overflowed, or whose squares would."""
    if not max(draws.max(), -draws.min()) < 1e150:  # NaN fails too
        raise UnstableError(
            "Some draws of this model are unstable and overflow. Ask for fewer samples, "
            "or use predict() with a short horizon."
        )


class Spread:
    """A distribution over curves of shape (points, ...).

    Args:
        mean: The central curve.
        draws: Draws of the curve, without noise.
        std: Gives the exact standard deviation, without noise, where there is one; otherwise the draws do.
        gaussian: Whether pointwise bands are mean ± z·std. Otherwise they are quantiles over the draws.
        noise: Gives the standard deviation of Gaussian noise on top, broadcastable to `mean`.
    """

    def __init__(
        self,
        mean: np.ndarray,
        draws: Blocks,
        *,
        std: Callable[[], np.ndarray] | None = None,
        gaussian: bool = False,
        noise: Callable[[], np.ndarray] | None = None,
    ) -> None:
        self.mean = mean
        self.draws = draws
        self._exact_std = std
        self._gaussian = gaussian
        self._noise = noise
        self._pointwise: dict[float, np.ndarray] = {}

    @cached_property
    def std(self) -> np.ndarray:
        """Standard deviation at each point, noise included."""
        if self._exact_std is not None:
            std = self._exact_std()
        else:
            std = np.concatenate([block.std(axis=0) for _, block in self.blocks()])
        return std if self._noise is None else np.hypot(std, self._noise())

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each block of draws with the points that it covers."""
        start = 0
        for block in self.draws():
            check_bounded(block)
            yield slice(start, start + block.shape[1]), block
            start += block.shape[1]

    def some(self, count: int) -> np.ndarray:
        """Up to `count` whole draws, without noise, (draws, points, ...). They are spread over a sampler's chains."""
        return np.concatenate([block[:: max(len(block) // count, 1)][:count].copy() for _, block in self.blocks()], 1)

    def interval(self, level: float, simultaneous: bool = False) -> Band:
        """The central band of probability `level`: at each point, or for each channel's whole curve at once."""
        level = fraction(level, "level", 0.95)
        if level not in self._pointwise:
            self._pointwise[level] = self._quantiles([(1 - level) / 2, 0.5, (1 + level) / 2])
        lower, middle, upper = self._pointwise[level]
        if not simultaneous:
            return lower.copy(), upper.copy()
        below, above = middle - lower, upper - middle
        stretch = self._stretch(middle, below, above, level)
        return middle - stretch * below, middle + stretch * above

    def _quantiles(self, shares: Sequence[float]) -> np.ndarray:
        if self._gaussian:
            return np.stack([self.mean + NormalDist().inv_cdf(share) * self.std for share in shares])
        result = np.empty((len(shares), *self.mean.shape))
        noise, scores = self._noise_std(), None
        for rows, block in self.blocks():
            ordered = np.moveaxis(block, 0, -1).copy()
            if noise is not None:
                # Evenly spread normal scores, the same at every point, keep the band smooth and nearly exact.
                scores = _normal_scores(len(block)) if scores is None else scores
                ordered += noise[rows, ..., None] * scores
            ordered.sort()  # several times faster than numpy.quantile's partition
            for k, share in enumerate(shares):
                index, weight = divmod(share * (len(block) - 1), 1)
                left, right = ordered[..., int(index)], ordered[..., min(int(index) + 1, len(block) - 1)]
                result[k, rows] = left + weight * (right - left)
        return result

    def _stretch(self, middle: np.ndarray, below: np.ndarray, above: np.ndarray, level: float) -> np.ndarray:
        """By how much each channel's pointwise band must widen to hold a share `level` of whole curves."""
        # Where the curve is known exactly, the band's width is rounding error and says nothing.
        floor = 1e-9 * (below + above).max(axis=0)
        below, above = (np.where(side > floor, side, np.inf) for side in (below, above))
        noise, rng, worst = self._noise_std(), np.random.default_rng(0), np.zeros(())
        for rows, block in self.blocks():
            error = block - middle[rows]
            if noise is not None:  # taken as independent, which can only widen the band (Šidák's inequality)
                error += noise[rows] * rng.standard_normal(error.shape)
            worst = np.maximum(worst, np.maximum(error / above[rows], -error / below[rows]).max(axis=1))
        return np.maximum(np.quantile(worst, level, axis=0), 1.0)

    def _noise_std(self) -> np.ndarray | None:
        return None if self._noise is None else np.broadcast_to(self._noise(), self.mean.shape)


def _normal_scores(count: int) -> np.ndarray:
    scores = [NormalDist().inv_cdf((k + 0.5) / count) for k in range(count)]
    return np.random.default_rng(0).permutation(scores)


class Quantity:
    """A number with its uncertainty: floats for one input and output, otherwise arrays such as (outputs, inputs).

    Args:
        name: What it is, for printing.
        mean: Its value for the posterior-mean model.
        draws: Gives its value for each draw, (draws, ...). Infinite values are allowed.
        std: Its exact standard deviation, where there is one.
        gaussian: Whether intervals are mean ± z·std. Otherwise they are quantiles over the draws.
        names: The outputs' and the inputs' names, for printing.
    """

    def __init__(
        self,
        name: str,
        mean: np.ndarray,
        draws: Callable[[], np.ndarray],
        *,
        std: np.ndarray | None = None,
        gaussian: bool = False,
        names: tuple[Sequence[str], Sequence[str]] | None = None,
    ) -> None:
        self.name, self._names = name, names
        self.mean = _plain(mean)
        self._shape = np.shape(self.mean)
        self._draws = draws
        self._exact_std = std
        self._gaussian = gaussian

    @cached_property
    def draws(self) -> np.ndarray:
        """The value for each draw, (draws, ...)."""
        return self._draws().reshape(-1, *self._shape)

    @property
    def std(self) -> float | np.ndarray:
        """The standard deviation where it is exact. Otherwise half the 68 % interval: ratios have heavy tails."""
        if self._exact_std is not None:
            return _plain(self._exact_std)
        lower, upper = self.interval(2 * NormalDist().cdf(1) - 1)
        return _plain((upper - np.where(np.isinf(lower), 0, lower)) / 2)

    def interval(self, level: float = 0.95) -> tuple[float | np.ndarray, float | np.ndarray]:
        """The central credible interval of probability `level`, as (lower, upper)."""
        tail = (1 - fraction(level, "level", 0.95)) / 2
        if self._gaussian:
            half = NormalDist().inv_cdf(1 - tail) * self.std
            return self.mean - half, self.mean + half
        if np.isfinite(self.draws).all():
            lower, upper = np.quantile(self.draws, [tail, 1 - tail], axis=0)
        else:  # interpolation between infinities gives NaN
            lower, upper = np.quantile(self.draws, [tail, 1 - tail], axis=0, method="nearest")
        return _plain(lower), _plain(upper)

    def __float__(self) -> float:
        return float(self.mean)

    def __repr__(self) -> str:
        cells = zip(*map(np.ravel, (self.mean, *self.interval())), strict=True)
        texts = [f"{mean:.4g} (95 %: {lower:.4g} to {upper:.4g})" for mean, lower, upper in cells]
        if not self._shape:
            return f"{self.name}: {texts[0]}"
        places = [str(list(place)) for place in np.ndindex(self._shape)]
        if self._names is not None:
            sources = [f" from {name} to" for name in self._names[1]] or [" of"]
            places = [f"{source} {output}" for output in self._names[0] for source in sources]
        return "\n".join(f"{self.name}{place}: {text}" for place, text in zip(places, texts, strict=True))


def _plain(values: np.ndarray) -> float | np.ndarray:
    return float(np.ravel(values)[0]) if np.size(values) == 1 else values
