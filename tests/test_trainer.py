"""The DataModule and the callbacks under a real Trainer, in one process."""

import copy
import csv
import re
import resource
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import BasePredictionWriter
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger
from lightning.pytorch.tuner import Tuner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

import lightning_sampling as ls
from tests.helpers import (
    LABELS,
    SAMPLERS,
    Recorder,
    SaveEverywhere,
    data_module,
    fit,
    make_trainer,
    numbered,
    run,
)


def test_importing_is_light_and_changes_nothing():
    run("-c", """if True:
        import resource, sys, lightning_sampling
        assert "torch" not in sys.modules
        import lightning, torch
        def state():
            files = resource.getrlimit(resource.RLIMIT_NOFILE)
            return torch.get_rng_state().tolist(), torch.get_num_threads(), files
        before = state()
        from lightning_sampling import *
        assert state() == before and SamplingDataModule
        assert not {"hydra", "sklearn", "duckdb"} & set(sys.modules)
    """)  # fmt: skip


@pytest.mark.parametrize(
    "options",
    [
        {"use_distributed_sampler": False},
        {"precision": "bf16-mixed"},
        {"num_sanity_val_steps": -1},
        {"callbacks": [ls.SamplingCallback()]},
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("sampler", ["priority", "validated"])
def test_settings_that_change_nothing(sampler, options):
    assert fit(data_module(sampler), **options) == fit(data_module(sampler))


def test_fast_dev_run():
    assert fit(data_module("ratio"), fast_dev_run=3) == fit(data_module("ratio"))[:3]


def test_the_callback_attaches_once_and_first():
    mine = ls.SamplingCallback()
    trainer = make_trainer(callbacks=[ls.SamplingMonitor(), mine])
    trainer.fit(Recorder(), data_module())
    trainer.validate(Recorder(), data_module(), verbose=False)
    assert (
        [c for c in trainer.callbacks if isinstance(c, ls.SamplingCallback)]
        == trainer.callbacks[:1]
        == [mine]
    )


def test_schedules_span_max_steps():
    data = data_module("progressive")
    fit(data, max_epochs=-1, max_steps=13, accumulate_grad_batches=2)
    assert data.sampler.epochs == 3


def test_the_callback_serves_a_plain_dataloader():
    model, sampler = Recorder(), SAMPLERS["priority"](LABELS, batch_size=6)
    make_trainer(callbacks=[ls.SamplingCallback()]).fit(
        model, DataLoader(numbered(), batch_sampler=sampler)
    )
    assert model.batches == fit(data_module())


class Manual(Recorder):
    def __init__(self, reports=True):
        super().__init__()
        self.automatic_optimization, self.reports = False, reports

    def training_step(self, batch, batch_idx):
        outputs = super().training_step(batch, batch_idx)
        self.manual_backward(outputs.pop("loss"))
        self.optimizers().step()
        return outputs if self.reports else None


def test_manual_optimisation():
    assert fit(data_module(), Manual()) == fit(data_module())


class Reporting(Recorder):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def training_step(self, batch, batch_idx):
        return self.change(super().training_step(batch, batch_idx), batch_idx)


@pytest.mark.filterwarnings("ignore:`training_step` returned `None`")
def test_a_step_that_returns_none_is_skipped():
    data = data_module()
    assert len(fit(data, Reporting(lambda outputs, step: outputs if step % 2 else None))) == 20
    assert data.sampler.non_finite_count == 0
    assert data.sampler.class_difficulty().min() < 1


@pytest.mark.parametrize(
    "model",
    [
        Reporting(lambda outputs, _: outputs["loss"]),
        Reporting(lambda o, _: o | {"per_sample_loss": o["loss"]}),
        Manual(reports=False),
    ],
)
def test_a_model_without_per_sample_loss_fails_on_its_first_batch(model):
    with pytest.raises(ls.SamplingError, match='"per_sample_loss": losses'):
        fit(data_module(), model)
    assert len(model.batches) == 1


class Stream(IterableDataset):
    def __iter__(self):
        return iter(())


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: fit(data_module(), overfit_batches=2), "overfit_batches replaces the sampler"),
        (lambda: data_module(in_order=False), "in_order=False"),
        (lambda: data_module(shuffle=True), "'shuffle' is not a loader option"),
        (lambda: fit(ls.SamplingDataModule(Stream(), batch_size=2)), "IterableDataset"),
        (lambda: fit(ls.SamplingDataModule(DataLoader([1]))), "the DataLoader's dataset"),
        (lambda: ls.SamplingDataModule((LABELS, LABELS)).preview(), "ArrayDataset(x, y)"),
        (lambda: fit(data_module(labels=[0, 1])), "2 labels for 60 samples"),
        (lambda: fit(data_module("validated"), limit_val_batches=0), "needs a validation set"),
        (lambda: fit(data_module("progressive"), max_epochs=-1), "needs the length of the run"),
        (
            lambda: fit(
                ls.SamplingDataModule(
                    numbered(), sampler=partial(ls.RatioSampler, rate=1), batch_size=2
                )
            ),
            "no option 'rate'",
        ),
        (
            lambda: ls.SamplingDataModule(
                numbered(), sampler=ls.ShuffleSampler(LABELS, batch_size=2)
            ),
            "partial(ShuffleSampler",
        ),
        (lambda: fit(ls.SamplingDataModule(numbered())), "exactly one of batch_size"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(ls.SamplingError, match=re.escape(message)):
        attempt()


def test_the_tuner_leaves_no_trace(tmp_path):
    def data(batch_size):
        return data_module(global_batch_size=None, batch_size=batch_size)

    tuned, model, trainer = data(2), Recorder(), make_trainer(default_root_dir=tmp_path)
    model.lr = 0.01
    Tuner(trainer).scale_batch_size(model, datamodule=tuned, max_trials=2)
    Tuner(trainer).lr_find(model, datamodule=tuned, num_training=25, early_stop_threshold=None)
    model.batches.clear()
    trainer.fit(model, tuned)
    assert tuned.batch_size > 2
    assert model.batches == fit(data(tuned.batch_size))


def test_reading_the_training_set_during_a_fit_changes_nothing():
    class Peeking(Recorder):
        def on_train_batch_end(self, *_):
            assert len(list(self.trainer.datamodule.train_dataloader())) == 10

    assert fit(data_module(), Peeking()) == fit(data_module())


class Opened(Dataset):
    opened_by = None

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.opened_by


def open_in_worker(worker):
    get_worker_info().dataset.opened_by = worker


def test_loader_options_pass_through_and_workers_raise_the_file_limit():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (512, hard))
    options = {
        "num_workers": 2,
        "prefetch_factor": 5,
        "worker_init_fn": open_in_worker,
        "collate_fn": tuple,
    }
    loader = ls.SamplingLoader(Opened(), batch_size=2, **options)
    assert list(loader) == [(0, 0), (1, 1)]
    assert (loader.prefetch_factor, loader.persistent_workers) == (5, False)
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 512
    assert (
        ls.SamplingLoader(
            numbered(), ls.ClassPrioritySampler, batch_size=2, **options
        ).sampler.update_every
        == 10
    )


class Scoring(Recorder):
    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        name = self.trainer.datamodule.names("val")[dataloader_idx]
        self.log(f"count {name}", float(len(batch[0])), reduce_fx="sum", add_dataloader_idx=False)

    def predict_step(self, batch):
        return batch[0]


@pytest.mark.parametrize(
    ("pool", "expected"), [(False, [{"count a": 5}, {"count b": 8}]), (True, [{"count ": 13}])]
)
def test_validation_sets_apart_or_pooled(pool, expected):
    sets = {"a": numbered(LABELS[:5]), "b": partial(numbered, LABELS[:8])}
    data = ls.SamplingDataModule(val=sets, batch_size=3, pool=pool)
    assert make_trainer().validate(Scoring(), data, verbose=False) == expected


def test_a_prediction_writer_gets_its_indices():
    class Writer(BasePredictionWriter):
        def write_on_epoch_end(self, trainer, model, predictions, batch_indices):
            self.indices = batch_indices

    writer, data = (
        Writer("epoch"),
        ls.SamplingDataModule(predict=numbered(LABELS[:5]), batch_size=3),
    )
    predictions = make_trainer(callbacks=[writer]).predict(Scoring(), data)
    assert writer.indices == [[batch.tolist() for batch in predictions]] == [[[0, 1, 2], [3, 4]]]


def test_sources_open_on_first_use():
    opened = []
    sources = {
        name: partial(lambda name: opened.append(name) or numbered(), name) for name in "abc"
    }
    data = ls.MultiSourceDataModule(
        sources, lengths=[60] * 3, weights={"a": 1, "b": 0, "c": 2}, batch_size=6
    )
    data.setup("fit")
    assert opened == []
    fit(data)
    assert sorted(opened) == ["a", "c"]


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_prior_is_what_was_drawn(sampler):
    class Expecting(Recorder):
        expected = 0

        def training_step(self, batch, batch_idx):
            prior = ls.ClassPrior.of(self.trainer)
            assert prior.natural.tolist() == pytest.approx(np.bincount(LABELS) / 60)
            self.expected += prior.drawn.numpy() * 6
            return super().training_step(batch, batch_idx)

    model = Expecting()
    drawn = np.bincount(
        LABELS[np.ravel([rows for *_, rows in fit(data_module(sampler), model, max_epochs=5)])]
    )
    assert drawn == pytest.approx(model.expected, abs=5)


def test_prior_corrections():
    prior = ls.ClassPrior(drawn=torch.tensor([0.25, 0.75]), natural=torch.tensor([0.9, 0.1]))
    labels = torch.tensor([0, 1, 1, 1])
    assert (prior.importance_weights(labels) * labels).mean() == pytest.approx(0.1)
    logits = torch.zeros(4, 2, requires_grad=True)
    prior.logit_adjusted_loss(logits, labels).sum().backward()
    assert logits.grad.sum(dim=0).tolist() == pytest.approx([0, 0], abs=1e-6)


def test_the_monitor_counts_exactly_across_a_resume_and_reaches_loggers(tmp_path):
    monitor, saver = ls.SamplingMonitor(), SaveEverywhere(tmp_path, ["batch_end"])
    loggers = [CSVLogger(tmp_path, name="csv"), TensorBoardLogger(tmp_path, name="board")]
    batches = fit(data_module(), callbacks=[monitor, saver], logger=loggers, log_every_n_steps=1)
    resumed = ls.SamplingMonitor()
    fit(data_module(), None, saver.saved[12][0], callbacks=[resumed])
    rows = np.array([rows for *_, rows in batches]).reshape(2, -1)
    for history in (monitor.history, resumed.history):
        assert [history[epoch]["drawn"].tolist() for epoch in (0, 1)] == [
            np.bincount(LABELS[r], minlength=3).tolist() for r in rows
        ]
        assert history[1]["coverage"][0] == len(set(rows[LABELS[rows] == 0])) / 42
        assert history[1]["target_share"] == pytest.approx(history[1]["drawn"] / 60, abs=0.04)
    with open(f"{loggers[0].log_dir}/metrics.csv") as file:
        logged = list(csv.DictReader(file))[-1]
    assert float(logged["sampler/drawn_share/2"]) == pytest.approx((LABELS[rows[1]] == 2).mean())
    assert "sampler/difficulty/2" in EventAccumulator(loggers[1].log_dir).Reload().Tags()["scalars"]


@pytest.mark.parametrize("sampler", ["weighted", "group", "concat"])
def test_given_labels_are_not_taken_for_weights_groups_or_sources(sampler):
    assert fit(data_module(sampler, labels=LABELS[::-1])) == fit(data_module(sampler))


def test_a_plain_dataloader_follows_the_trainers_epochs():
    model, loader = (
        Recorder(),
        DataLoader(numbered(), batch_sampler=ls.ShuffleSampler(LABELS, batch_size=6)),
    )
    make_trainer(limit_train_batches=2).fit(model, loader)
    assert model.batches == fit(data_module("shuffle"), limit_train_batches=2)


def test_sets_that_number_their_classes_differently_are_refused():
    train, val = (ls.ArrayDataset(list(labels)) for labels in ("aabbcc", "ac"))
    with pytest.raises(
        ls.SamplingError, match="Label 1 is 'c' in the val set but 'b' in the train"
    ):
        ls.SamplingDataModule(train, val, batch_size=2).setup("fit")


def test_copies_cannot_straddle_a_split():
    with pytest.raises(ls.SamplingError, match="repeats samples"):
        ls.SplitDataModule(ls.RepeatDataset(numbered(), 2), batch_size=2).setup("fit")


class Rereading(Recorder):
    """As `update_bn`, or a plot of a batch, would."""

    def reread(self, *_):
        assert len(list(self.trainer.train_dataloader)) == 10

    on_train_epoch_start = on_train_batch_end = on_train_epoch_end = on_train_end = reread


@pytest.mark.parametrize("workers", [0, 1])
def test_hooks_may_read_the_trainers_own_loader(workers):
    data = data_module(num_workers=workers, persistent_workers=True)
    assert fit(data, Rereading(), limit_train_batches=5) == fit(
        data_module(), limit_train_batches=5
    )


def test_a_datamodule_can_be_copied_after_a_look_at_a_batch():
    data = data_module(num_workers=1)
    next(iter(data.train_dataloader()))
    assert fit(copy.deepcopy(data)) == fit(data_module())


class Wrapper:
    def __init__(self, loader):
        self.loader = loader

    def __len__(self):
        return len(self.loader)

    def __iter__(self):
        yield from self.loader


def test_a_wrapped_loader_must_show_its_sampler():
    with pytest.raises(ls.SamplingError, match="hides its sampler"):
        fit(Wrapper(data_module().train_dataloader()))


def test_a_loader_that_is_read_in_a_thread_is_refused():
    class Threaded(Wrapper):
        def __iter__(self):
            with ThreadPoolExecutor() as pool:
                yield from pool.submit(list, self.loader).result()

    class Data(ls.SamplingDataModule):
        def train_dataloader(self):
            wrapper = Threaded(loader := super().train_dataloader())
            wrapper.batch_sampler = loader.sampler
            return wrapper

    with pytest.raises(ls.SamplingError, match="in a thread"):
        fit(Data(numbered(), batch_size=6))


def test_a_second_loader_that_the_model_reads_moves_on():
    class Extra(Recorder):
        def setup(self, stage):
            self.extra, self.passes = (
                ls.SamplingLoader(numbered(), trainer=self.trainer, batch_size=6),
                [],
            )

        def on_train_epoch_end(self):
            self.passes.append([rows.tolist() for rows, _ in self.extra])

    fit(data_module(), model := Extra())
    sampler = ls.ShuffleSampler(LABELS, batch_size=6)
    assert model.passes == [list(sampler), list(sampler)]
