"""Users' own samplers get losses, and resume with what they learned."""

import re
from functools import partial

import numpy as np
import pytest

import lightning_sampling as ls
from lightning_sampling.samplers import contract
from tests.helpers import LABELS, ROOT, Recorder, check_every_resume, fit, numbered

MANUAL = (ROOT / "docs" / "writing-a-sampler.md").read_text()
[EXAMPLE] = [code for code in re.findall(r"```python\n(.*?)```", MANUAL, re.S) if "observe" in code]
exec(EXAMPLE, defined := {})
WorstFirstSampler = defined["WorstFirstSampler"]


def data(sampler, **options):
    return ls.SamplingDataModule(numbered(), numbered(), sampler=sampler, batch_size=6, **options)


def test_the_manuals_example_is_short_and_keeps_the_contract():
    assert len(EXAMPLE.splitlines()) < 40
    contract.check_sampler(partial(WorstFirstSampler, LABELS, steps_per_epoch=30))


def test_it_follows_its_losses():
    class OneHardClass(Recorder):
        def losses(self, batch):
            return 3.0 * (batch[1] == 1)

    batches = fit(data(partial(WorstFirstSampler, steps_per_epoch=60)), OneHardClass())
    hard = LABELS[[rows for *_, rows in batches]] == 1
    assert hard[:16].mean() == pytest.approx(1 / 3)
    assert hard[-16:].mean() > 0.8


def test_it_resumes_exactly_and_does_not_notice_workers(tmp_path):
    make = partial(data, partial(WorstFirstSampler, steps_per_epoch=20))
    check_every_resume(tmp_path, make, limit_val_batches=0)
    assert fit(make(num_workers=2), limit_val_batches=0) == fit(make())


def test_a_sampler_with_its_own_report_losses_gets_every_step():
    class Listening(ls.ShuffleSampler):
        heard = ()

        def report_losses(self, values):
            self.heard += (values.tolist(),)

    class Echoing(Recorder):
        def losses(self, batch):
            return batch[0].float()

    module = data(Listening)
    assert [rows for *_, rows in fit(module, Echoing())] == list(module.sampler.heard)


def test_state_that_no_checkpoint_could_hold_is_refused():
    sampler = WorstFirstSampler(LABELS, batch_size=6)
    sampler.feedback.extra = {1, 2}
    with pytest.raises(ls.SamplingError, match="A set cannot be saved"):
        sampler.state_dict()


def test_each_draw_has_the_probability_of_its_own_step():
    sampler = WorstFirstSampler(LABELS, batch_size=6, steps_per_epoch=40)
    chances = []
    for step, batch in enumerate(sampler):
        sampler.report_losses(1.0 * (LABELS[batch] == 2))
        chances.append(sampler.draw_probabilities(step, np.flatnonzero(LABELS == 2)).sum())
    assert chances[:16] == pytest.approx([1 / 3] * 16)
    assert chances[16] > 0.4
