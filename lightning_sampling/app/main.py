"""The entry point of `train.py` and `lightning-sampling`. It imports torch only to run a job."""

import argparse
import multiprocessing
import sys
from pathlib import Path
from unittest import mock

import hydra
from omegaconf import DictConfig

from lightning_sampling.app.messages import plain_messages
from lightning_sampling.app.overrides import quoted

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the configs inside the package; a checkout keeps them beside it.
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_AIMS = {
    "precision": ("--precision", "choose the threshold for this precision, such as 0.9"),
    "recall": ("--recall", "or for this recall"),
    "miss_cost": ("--miss-cost", "or for a miss that costs this many false alarms"),
    "value": ("--threshold", "or say yes from this probability"),
}


@hydra.main(version_base="1.3", config_path=str(CONFIG_DIR), config_name="train")
def _job(config: DictConfig) -> float | None:
    with plain_messages():
        from lightning_sampling.app.launch import isolated_job
        from lightning_sampling.app.train import train

        with isolated_job():
            return train(config)


def main() -> None:
    # Or each loader worker, in each epoch, would spend seconds importing torch and Lightning.
    multiprocessing.set_forkserver_preload(["__main__", "lightning_sampling.app.train"])
    # Hydra 1.3 gives argparse a lazy help text, which argparse's check refuses.
    with (
        mock.patch.object(argparse.ArgumentParser, "_check_help"),
        mock.patch.object(sys, "argv", [sys.argv[0], *map(quoted, sys.argv[1:])]),
    ):
        _job()


def predict_main() -> None:
    given = vars(_predict_parser().parse_args())
    options = {name: value for name, value in given.items() if value is not None}
    with plain_messages(_as_flag):
        from lightning_sampling.app.operating_point import Target
        from lightning_sampling.app.predict import predict
        from lightning_sampling.app.summary import describe_outputs

        target = Target(**{aim: options.pop(aim, None) for aim in _AIMS})
        model = predict(**options, target=target)
        aims = "--precision 0.9, --recall 0.9, --miss-cost 20 or --threshold 0.5"
        print(f"{describe_outputs(model, '--decision', aims)}\nWrote {options['output']}")


def _as_flag(option: str) -> str:
    is_flag = option in ("encoding", "decimal", "date_order")
    return f"--{option.replace('_', '-')} " if is_flag else f"train.py's data.{option}="


def _predict_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Write one row of predictions for each sample, and score those with labels."
    )
    add = parser.add_argument
    add("checkpoint_path", metavar="CHECKPOINT", help="a .ckpt file from train.py")
    add("inputs", metavar="INPUT", help="a table, a folder of images, or a .npy file")
    add("-o", "--output", default="predictions.csv", help=".csv or .parquet; default: %(default)s")
    add("--force", action="store_true", help="replace the output if it exists")
    rule = parser.add_mutually_exclusive_group()
    rules = "threshold", "trained", "balanced", "natural"
    rule.add_argument("--decision", choices=rules, help="the rule for the class")
    for aim, (flag, text) in _AIMS.items():
        rule.add_argument(flag, dest=aim, type=float, metavar="X", help=text)
    add("--trust", action="store_true", help="let the checkpoint load its own network")
    add("--batch-size", type=int)
    add("--num-workers", type=int)
    add("--encoding", help="of a table: any Python codec, such as cp1252 or utf-16")
    add("--decimal", choices=(".", ","), help="of a table, if it is ambiguous")
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="of a table, if it is ambiguous")
    return parser
