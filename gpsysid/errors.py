"""The errors and warnings that gpsysid raises. Each message names the cause and the remedy."""

import inspect
import warnings


class GpsysidError(ValueError):
    """Base of every error that the caller can fix."""


class DataError(GpsysidError):
    """The signals, or the file that holds them, cannot be used as they are."""


class OptionError(GpsysidError):
    """An option is unknown, out of range, or at odds with another."""


class UnknownOptionError(OptionError, TypeError):
    """A keyword is not among the options. It is a `TypeError` too, as Python's own would be."""


class LimitError(GpsysidError):
    """The job is past one of the limits in `gpsysid.limits`."""


class UnstableError(GpsysidError):
    """The estimated model is unstable, so the requested quantity overflows or does not exist."""


class GpsysidWarning(UserWarning):
    """Base of every warning."""


class FeedbackWarning(GpsysidWarning):
    """The input reacts to the output."""


class UnstableWarning(GpsysidWarning):
    """The plant integrates, or it or its model is unstable."""


class SlowSamplingWarning(GpsysidWarning):
    """The dynamics are faster than the sampling can show."""


class ExcitationWarning(GpsysidWarning):
    """The input excites too little of the plant."""


class NoResponseWarning(GpsysidWarning):
    """The data shows no effect of the inputs on an output."""


class ContradictionWarning(GpsysidWarning):
    """The data speaks against what `known` says."""


class FailedRecordWarning(GpsysidWarning):
    """Some of the records given to `fit_many` could not be fitted."""


class SamplerWarning(GpsysidWarning):
    """The Markov chains cannot be trusted yet."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("gpsysid."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
