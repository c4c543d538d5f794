"""On the command line, bad input is a message and not a traceback."""

import errno
import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from hydra.errors import InstantiationException
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from lightning_sampling.errors import DataWarning, SamplingError

_NOISE = (
    r".*LeafSpec.*is deprecated",
    r"The number of training batches .* is smaller than the logging interval",
    r"Checkpoint directory .* exists and is not empty",
)
_DATA_OPTION = re.compile(
    r'(?<=[ "])(encoding|decimal|date_order|missing|header|unlabelled|label_separator|exact_labels'
    r"|keep_together)="
)
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


def say(text: str, file: TextIO | None = None) -> None:
    """Print on one rank of each node, even before a Trainer exists."""
    if os.environ.get("LOCAL_RANK", "0") == "0":
        print(text, file=file)


@contextmanager
def plain_messages(option: Callable[[str], str] = "data.{}=".format) -> Iterator[None]:
    """`option` spells a DataModule's option as this command takes it."""

    def spelt(text: object) -> str:
        return _DATA_OPTION.sub(lambda found: option(found[1]), str(text))

    with warnings.catch_warnings():
        for pattern in _NOISE:
            warnings.filterwarnings("ignore", pattern)
        # Lightning's banners and tips would bury the results.
        logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
        logging.getLogger("httpx2").setLevel(logging.WARNING)  # The model hub's client.
        show = warnings.showwarning

        def show_briefly(message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
            if not issubclass(category, DataWarning):
                show(message, category, *where, **more)
            else:
                say(f"Note: {spelt(message)}", sys.stderr)

        warnings.showwarning = show_briefly
        try:
            yield
        except Exception as error:
            if os.environ.get("HYDRA_FULL_ERROR") == "1" or (text := _explain(error)) is None:
                raise
            print(f"Error: {spelt(text)}", file=sys.stderr)
            raise SystemExit(1) from None


def _explain(error: BaseException) -> str | None:
    """None for an error that is not the user's input, and so deserves its traceback."""
    if isinstance(error, InstantiationException):
        cause = error.__cause__
        return (cause and _explain(cause)) or str(error).partition("\nfull_key")[0]
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} is required: add {error.full_key}=... to the command."
    if isinstance(error, OSError) and error.errno in _CANNOT_WRITE:
        return f"{error}. Make room or choose another folder, and run the same command again."
    # From a worker or a spawned rank, the message is the end of a traceback.
    if relayed := re.findall(r"^[\w.]*SamplingError: (.*)", str(error), re.MULTILINE | re.DOTALL):
        return str(relayed[-1]).strip()
    is_setting = type(error).__name__ == "MisconfigurationException"
    return (
        str(error)
        if is_setting or isinstance(error, SamplingError | OmegaConfBaseException)
        else None
    )
