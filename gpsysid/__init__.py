"""Learn a linear system's impulse response from input/output data as a Gaussian process."""

import lazy_loader

__version__ = "0.2.0"

# Names load on first use, as listed in __init__.pyi, so that `gpsysid --help` never waits for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
