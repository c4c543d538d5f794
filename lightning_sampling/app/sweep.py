"""The table and the plot with which a multirun ends."""

import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from lightning_sampling.reporting.text_table import format_table


class SweepReport(Callback):
    """Writes `sweep.csv` and `sweep.png`: the scores by swept value, over seeds."""

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        report_sweep(Path(config.hydra.sweep.dir))


def report_sweep(folder: Path) -> None:
    # Hydra builds this callback for --help too, which must stay quick.
    from lightning_sampling.app.figures import draw_sweep
    from lightning_sampling.app.files import write_csv

    jobs = sorted(
        (path.parent for path in folder.glob("*/metrics.json")),
        key=lambda job: (len(job.name), job.name),
    )
    if not jobs:
        return
    settings = [_overrides(job) for job in jobs]
    results = [json.loads((job / "metrics.json").read_text()) for job in jobs]
    monitor = OmegaConf.load(jobs[0] / ".hydra" / "config.yaml").monitor
    wanted = dict.fromkeys((monitor, monitor.replace("val/", "test/")))
    metrics = [name for name in wanted if all(result.get(name) is not None for result in results)]
    keys = [
        key for key in settings[0] if key != "seed" and len({job.get(key) for job in settings}) > 1
    ]

    groups: dict[tuple[str, ...], list[list[float]]] = defaultdict(lambda: [[] for _ in metrics])
    for job, result in zip(settings, results, strict=True):
        for scores, metric in zip(
            groups[tuple(job[key] for key in keys) or ("all",)], metrics, strict=True
        ):
            scores.append(result[metric])
    if not metrics:
        return
    keys, ordered = keys or ["jobs"], sorted(groups.items(), key=lambda item: _numerically(item[0]))

    moments = [
        [*values, len(runs[0]), *(m for scores in runs for m in _moments(scores))]
        for values, runs in ordered
    ]
    write_csv(
        folder / "sweep.csv",
        [*keys, "runs", *(f"{m} {part}" for m in metrics for part in ("mean", "std"))],
        moments,
    )
    rows = [[*values, str(len(runs[0])), *map(_mean_and_spread, runs)] for values, runs in ordered]
    series: dict[str, dict[str, Any]] = defaultdict(dict)
    for (first, *others), runs in ordered:
        series[", ".join(f"{key}={value}" for key, value in zip(keys[1:], others, strict=True))][
            first
        ] = runs
    draw_sweep(folder / "sweep.png", keys[0], metrics, series)
    print(f"\n{format_table([*keys, 'runs', *metrics], rows)}")
    if len(ordered) > 1 and metrics[0] == monitor:
        best = min if lower_is_better(monitor) else max
        values, _ = best(ordered, key=lambda item: statistics.fmean(item[1][0]))
        winner = " ".join(f"{key}={value}" for key, value in zip(keys, values, strict=True))
        print(f"The best by {monitor} is {winner}.")
    print(f"The table and its plot are in {folder}")


def lower_is_better(metric: str) -> bool:
    return metric.endswith(("error", "loss"))


def _overrides(job: Path) -> dict[str, str]:
    typed: Any = OmegaConf.to_container(OmegaConf.load(job / ".hydra" / "overrides.yaml"))
    return {key.lstrip("+"): value for key, _, value in (text.partition("=") for text in typed)}


def _numerically(values: tuple[str, ...]) -> list[float]:
    """Numbers in their order; names stay in the order in which they were typed."""

    def rank(text: str) -> float:
        try:
            return float(text)
        except ValueError:
            return 0

    return list(map(rank, values))


def _moments(scores: list[float]) -> tuple[float, float | None]:
    return statistics.fmean(scores), statistics.stdev(scores) if len(scores) > 1 else None


def _mean_and_spread(scores: list[float]) -> str:
    mean, spread = _moments(scores)
    return f"{mean:.4f}" if spread is None else f"{mean:.4f} +- {spread:.4f}"
