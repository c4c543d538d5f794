"""The entry point of `train.py` and `lightning-sampling`. It imports torch only to run a job."""

import argparse
from pathlib import Path
from unittest import mock

import hydra
from omegaconf import DictConfig

from lightning_sampling.app.messages import plain_messages

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package; a checkout keeps them beside it.
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


@hydra.main(version_base="1.3", config_path=str(CONFIG_DIR), config_name="train")
def _job(config: DictConfig) -> float | None:
    with plain_messages():
        from lightning_sampling.app.launch import isolated_job
        from lightning_sampling.app.train import train

        with isolated_job():
            return train(config)


def main() -> None:
    # Hydra 1.3 gives argparse a lazy help text, which Python 3.14 refuses to check.
    with mock.patch.object(argparse.ArgumentParser, "_check_help", create=True):
        _job()


def predict_main() -> None:
    parser = argparse.ArgumentParser(description="Write one row of predictions for each sample.")
    parser.add_argument("checkpoint_path", metavar="CHECKPOINT", help="a .ckpt file from train.py")
    parser.add_argument(
        "inputs", metavar="INPUT", help="a table, a folder of images, or a .npy file"
    )
    parser.add_argument("-o", "--output", default="predictions.csv", help="default: %(default)s")
    parser.add_argument(
        "--decision", choices=("trained", "balanced", "natural"), help="rule for the class"
    )
    parser.add_argument(
        "--trust", action="store_true", help="let the checkpoint import its own network"
    )
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--num-workers", type=int)
    parser.add_argument("--encoding", help="of a table: utf-8, utf-16 or latin-1")
    parser.add_argument("--decimal", choices=(".", ","), help="of a table, if it is ambiguous")
    parser.add_argument(
        "--date-order", choices=("dmy", "mdy", "ymd"), help="of a table, if it is ambiguous"
    )
    options = {
        name: value for name, value in vars(parser.parse_args()).items() if value is not None
    }
    with plain_messages():
        from lightning_sampling.app.predict import predict
        from lightning_sampling.app.report import describe_outputs

        print(describe_outputs(predict(**options), "--decision"))
        print(f"Wrote {options['output']}")
