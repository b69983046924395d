"""A fit whose warnings and time are recorded."""

import time
import warnings

import gpsysid as gs


def quiet_fit(data, **options):
    """The posterior, the names of its warnings, and the CPU seconds taken."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        start = time.process_time()
        post = gs.fit(data, progress=False, **options)
        return post, sorted({one.category.__name__ for one in caught}), time.process_time() - start
