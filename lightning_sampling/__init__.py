"""Lightning DataModules and samplers for imbalanced and multi-source training."""

import lazy_loader

# The public names are in `__init__.pyi`. Each loads on first use, so that a sampler needs no
# Lightning, and the command line can answer --help without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
