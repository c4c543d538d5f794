"""Time this library and its peers in one run: `make bench`, or `make bench ARGS="epochs fits"`."""

import logging
import sys
import warnings

from benchmarks import feeding, fits, interfaces, options, samplers

SECTIONS = (
    samplers.epochs,
    samplers.priority,
    fits.fits,
    samplers.resume,
    samplers.shapes,
    samplers.world_sizes,
    samplers.scale,
    options.padding,
    options.planning,
    options.learning,
    feeding.images,
    feeding.stored,
    interfaces.reading,
    interfaces.decoding,
    interfaces.waiting,
    interfaces.big_tables,
    interfaces.worker_memory,
)

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    by_name = {section.__name__: section for section in SECTIONS}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
