import datasets
import pytest
import torch
import transformers
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader, skip_first_batches
from torch.utils.data import DataLoader

import lightning_sampling as ls
from lightning_sampling.transformers import SamplingTrainer
from tests.helpers import LABELS, numbered

LENGTHS = [3 + row % 5 for row in range(60)]
TEXTS = [[row + 1] + [1 + (row * at) % 60 for at in range(1, n)] for row, n in enumerate(LENGTHS)]
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}


def pad(rows):
    def padded(key, fill):
        values = [torch.tensor(row[key]) for row in rows]
        if not values[0].ndim:
            return torch.stack(values)
        return torch.nn.utils.rnn.pad_sequence(values, batch_first=True, padding_value=fill)

    tokens = padded("input_ids", 0)
    return {"input_ids": tokens, "attention_mask": tokens > 0, "labels": padded("labels", -100)}


class Watched(SamplingTrainer):
    def training_step(self, model, inputs, *rest):
        self.batches.append((inputs["input_ids"][:, 0] - 1).tolist())
        return super().training_step(model, inputs, *rest)


def make(folder, causal=False, args=None, kind=Watched, config=None, **options):
    transformers.set_seed(0)
    columns = {"input_ids": TEXTS, "topic": LABELS, "length": LENGTHS}
    train_set = datasets.Dataset.from_dict(columns | {"labels": TEXTS if causal else LABELS})
    if causal:
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **SIZES))
    else:
        config = transformers.BertConfig(
            vocab_size=64, **{"num_labels": 3} | (config or {}), **SIZES
        )
        model = transformers.BertForSequenceClassification(config)
    usual = {"num_train_epochs": 2, "per_device_train_batch_size": 6, "learning_rate": 0.05}
    usual |= {"save_steps": 1, "use_cpu": True, "disable_tqdm": True}
    args = transformers.TrainingArguments(folder, **usual | (args or {}))
    trainer = kind(model, args, pad, train_set, **options)
    trainer.batches = []
    return trainer


def trained(folder, resume=None, **options):
    trainer = make(folder, **options)
    trainer.train(resume and str(resume))
    return trainer


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": "priority", "update_every": 2},
        {"sampler": "progressive", "args": {"gradient_accumulation_steps": 3}},
        {"sampler": "hard", "update_every": 4, "args": {"gradient_accumulation_steps": 4}},
        {"sampler": "hard", "causal": True, "labels": "topic", "update_every": 2},
        {"sampler": "priority", "bucket_by": "length", "max_tokens": 40, "bucket_window": 2},
    ],
    ids=str,
)
def test_a_resume_has_the_same_batches_and_weights(options, tmp_path):
    unbroken = trained(tmp_path / "unbroken", **options)
    steps = unbroken.state.global_step
    for step in (2, steps // 2, steps // 2 + 1):
        resumed = trained(tmp_path, tmp_path / f"unbroken/checkpoint-{step}", **options)
        assert 0 < len(resumed.batches) < len(unbroken.batches)
        assert resumed.batches == unbroken.batches[-len(resumed.batches) :]
        assert all(map(torch.equal, resumed.model.parameters(), unbroken.model.parameters()))


def test_shares_schedules_and_a_second_run(tmp_path):
    trainer = trained(tmp_path, sampler="progressive", args={"save_strategy": "no"})
    assert len(trainer.batches) == 20
    assert {tuple(sorted(LABELS[rows])) for rows in trainer.batches[10:]} == {(0, 0, 1, 1, 2, 2)}
    assert sorted(row for rows in trainer.batches[:10] for row in rows) == list(range(60))
    trainer.train()
    assert trainer.batches[:20] == trainer.batches[20:]


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, None),
        ({"args": {"label_smoothing_factor": 0.2}}, None),
        ({"causal": True}, None),
        ({"config": {"num_labels": 1}}, torch.tensor([0.5, 2, -1])),
        ({"config": {"num_labels": 2}}, torch.tensor([[1.0, 1], [0, 1], [0, 0]])),
    ],
)
def test_each_loss_is_the_models_own_for_that_sample_alone(options, labels, tmp_path):
    trainer = make(tmp_path, **options)
    model, batch = trainer.model.eval(), pad([trainer.train_dataset[row] for row in range(3)])
    batch["labels"] = batch["labels"] if labels is None else labels
    alone = [{key: value[row : row + 1] for key, value in batch.items()} for row in range(3)]
    expected = torch.stack([trainer.compute_loss(model, each) for each in alone])
    torch.testing.assert_close(trainer.per_sample_loss(model(**batch), batch), expected)


@pytest.mark.parametrize("causal", [False, True])
def test_focus_weights_each_samples_gradient(causal, tmp_path):
    class Checked(Watched):
        def training_step(self, model, inputs, count):
            weights = self.sampler.loss_weights(self.sampler.step, inputs["input_ids"][:, 0] - 1)
            sizes = (inputs["labels"][:, 1:] != -100).sum(1) if causal else torch.ones(6)
            with torch.random.fork_rng():
                losses = self.per_sample_loss(model.train()(**inputs), inputs)
            loss = (losses * sizes * torch.tensor(weights)).sum() / sizes.sum()
            last = list(model.parameters())[-1]
            [expected] = torch.autograd.grad(loss, last)
            loss = super().training_step(model, inputs, count)
            torch.testing.assert_close(last.grad, expected)
            seen.extend(weights)
            return loss

    seen = []
    options = {"focus": 0.9, "update_every": 1, "args": {"save_strategy": "no"}}
    trained(tmp_path, kind=Checked, causal=causal, **options)
    assert min(seen) < 0.9 < 1.1 < max(seen)


class OwnLoss(Watched):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        loss = 2 * torch.nn.functional.cross_entropy(outputs.logits, labels)
        return (loss, outputs) if return_outputs else loss


class OwnStep(SamplingTrainer):
    def training_step(self, model, inputs, count):
        (loss := self.compute_loss(model.train(), inputs)).backward()
        return loss.detach()


class Blind(SamplingTrainer):
    def training_step(self, model, inputs, count):
        return model(**inputs).loss.detach()


@pytest.mark.parametrize("kind", [OwnLoss, OwnStep])
def test_a_subclass_with_its_own_loss_gives_feedback_and_evaluates(kind, tmp_path):
    trainer = trained(tmp_path, kind=kind, sampler="priority", args={"save_strategy": "no"})
    assert len(set(trainer.sampler.class_difficulty())) == 3
    assert trainer.evaluate(trainer.train_dataset)["eval_loss"] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": Blind, "sampler": "priority"}, "must call self.compute_loss"),
        ({"causal": True, "sampler": "hard"}, "give focus=0.9 and no sampler"),
        ({"sampler": ls.RatioSampler(LABELS, batch_size=6)}, "without the data"),
        ({"kind": OwnLoss, "sampler": "hard"}, "write per_sample_loss"),
        ({"sampler": "priority", "source": "validation"}, "training losses alone"),
        ({"args": {"train_sampling_strategy": "group_by_length"}}, "give bucket_by"),
        ({"sampler": "ratio", "ration": 3}, "has no option 'ration'"),
        (
            {"sampler": "priority", "update_every": 2, "args": {"gradient_accumulation_steps": 4}},
            "Unset it, or raise it",
        ),
    ],
)
def test_what_cannot_be_right_is_refused(options, message, tmp_path):
    with pytest.raises(ls.SamplingError, match=message):
        trained(tmp_path, **options)


def test_another_sampler_cannot_resume_and_a_plain_checkpoint_can(tmp_path):
    unbroken = trained(tmp_path, sampler="ratio", args={"max_steps": 4})
    with pytest.raises(ls.SamplingError, match="Cannot resume: sampler is"):
        trained(tmp_path, tmp_path / "checkpoint-2", sampler="balanced")
    (tmp_path / "checkpoint-2/lightning_sampling.pt").unlink()
    with pytest.warns(UserWarning, match="begins anew"):
        resumed = trained(
            tmp_path, tmp_path / "checkpoint-2", sampler="ratio", args={"max_steps": 4}
        )
    assert resumed.batches == unbroken.batches[2:]


@pytest.mark.parametrize(
    "attempt",
    [
        lambda loader: prepare_data_loader(loader, num_processes=1, process_index=0),
        lambda loader: prepare_data_loader(loader, num_processes=2, process_index=0),
        lambda loader: list(skip_first_batches(loader, 2)),
        lambda _: list(skip_first_batches(ls.SamplingLoader(numbered(), batch_size=6), 2)),
        lambda _: list(
            prepare_data_loader(
                DataLoader(LABELS, batch_sampler=ls.EvaluationSampler(LABELS, batch_size=6)),
                num_processes=2,
                process_index=0,
            )
        ),
    ],
)
def test_accelerate_may_not_shard_or_skip_a_sampler(attempt):
    loader = DataLoader(numbered(), batch_sampler=ls.RatioSampler(LABELS, batch_size=6))
    with pytest.raises(ls.SamplingError, match="use SamplingLoader"):
        attempt(loader)


def test_an_accumulation_under_accelerate_ends_with_the_epoch():
    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=3), torch.nn.Linear(1, 1)
    loader, steps = accelerator.prepare(ls.SamplingLoader(numbered(), batch_size=15)), []
    for _ in range(2):
        for _ in loader:
            with accelerator.accumulate(model):
                steps.append(accelerator.sync_gradients)
    assert steps == [False, False, True, True] * 2
