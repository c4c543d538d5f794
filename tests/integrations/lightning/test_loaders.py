from concurrent.futures import ThreadPoolExecutor

import pytest
from lightning.pytorch.callbacks import BasePredictionWriter

import lightning_sampling as ls
from tests.helpers import (
    LABELS,
    Recorder,
    data_module,
    fit,
    make_trainer,
    numbered,
)
from tests.integrations.lightning.helpers import Scoring


def test_reading_the_training_set_during_a_fit_changes_nothing():
    class Peeking(Recorder):
        def on_train_batch_end(self, *_):
            assert len(list(self.trainer.datamodule.train_dataloader())) == 10

    assert fit(data_module(), Peeking()) == fit(data_module())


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
