"""Real processes over gloo. `jobs.py` holds what they run."""

import numpy as np
import pytest

import lightning_sampling as ls
from tests.helpers import (
    LABELS,
    SAMPLERS,
    SaveEverywhere,
    data_module,
    fit,
    free_port,
    run,
    run_all,
)
from tests.integrations.lightning.helpers import on_ranks, read, torchrun
from tests.integrations.lightning.jobs import EVALUATIONS, PACKED, Source, packed
from tests.integrations.lightning.test_several import Paired, two_sets

pytestmark = pytest.mark.xdist_group("distributed")


def merged(*ranks):
    """Global batches. Every rank must be at the same epoch and step."""
    steps = list(zip(*ranks, strict=True))
    assert all(len({tuple(part[:2]) for part in step}) == 1 for step in steps)
    return [(*step[0][:2], sorted(row for part in step for row in part[2])) for step in steps]


def alone(sampler="priority", **options):
    return merged(fit(data_module(sampler, global_batch_size=12), **options))


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_ranks")
    run(*on_ranks(2, "two_ranks", folder))
    return lambda name: read(folder, name)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_two_ranks_train_on_the_batches_of_one(seen, sampler):
    assert merged(*seen(sampler)) == alone(sampler)


@pytest.mark.parametrize("name", ["undistributed", "workers", "peeks", "handed"])
def test_flags_and_workers_change_nothing(seen, name):
    assert merged(*seen(name)) == alone()


def test_a_loss_on_rank_one_raises_the_share_on_both_within_the_epoch(seen):
    for rank in seen("hard on one"):
        hard = LABELS[[rows for *_, rows in rank]] == 2
        assert hard[:16].mean() < 0.4
        assert hard[-16:].mean() > 0.8


def test_a_rank_that_returns_none_still_joins_the_gather(seen):
    assert len(merged(*seen("skips"))) == 20


@pytest.mark.parametrize("size", [size for size, _ in EVALUATIONS])
def test_evaluation_counts_each_sample_once(seen, size):
    ranks = seen(f"evaluate-{size}")
    expected = {
        "mean_epoch": (size + 1) / 2,
        "count": size,
        "least": 1,
        "total": size * (size + 1) / 2,
    }
    for scores in (scores for rank in ranks for scores in rank["scores"]):
        assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert ranks[0]["seen"] + ranks[1]["seen"] == list(range(size))
    assert ranks[0]["predictions"] == ranks[1]["predictions"] == list(range(size))


def test_several_uneven_sets(seen):
    for scores in seen("several"):
        assert [scores[at][f"count/dataloader_idx_{at}"] for at in range(3)] == [3, 1, 6]
        assert [scores[at][f"mean_epoch/dataloader_idx_{at}"] for at in range(3)] == [2, 1, 3.5]


def draws_by_source(ranks):
    return np.bincount(np.ravel([rows for *_, rows in merged(*ranks)]) // 100).tolist()


def test_each_rank_opens_only_its_own_of_500_sources(seen):
    assert seen("opened-500") == [list(range(250)), list(range(250, 500))]
    assert draws_by_source(seen("sources-500")) == [4] * 500


def test_none_of_five_sources_on_two_ranks_is_favoured(seen):
    assert draws_by_source(seen("sources-5")) == [24] * 5
    assert merged(*seen("sources-resumed")) == merged(*seen("sources-5"))[3:]


def test_bad_input_fails_on_all_ranks_alike(seen):
    first, second = seen("errors")
    assert first[:3] + first[4:] == second[:3] + second[4:]
    assert "The ranks disagree: labels is" in first[0]
    assert "seed is 0 on rank 0 but 1 on rank 1" in first[1]
    assert "global_batch_size=7 cannot be split over 2" in first[2]
    assert all("Build the loader in a dataloader hook" in rank[3] for rank in (first, second))
    assert first[4] == first[1]
    assert "must know its Trainer" in first[5]
    assert "built before the processes started" in first[6]


def test_an_own_loop_checks_the_ranks_and_one_may_still_look_alone(seen):
    first, second = seen("own-loop-checks")
    assert first == second
    assert first[0] == 5
    assert "The ranks disagree: labels is" in first[1]


def test_a_forked_worker_leaves_a_discarded_process_group_alone(seen):
    assert seen("garbage") == [1, 1]


def test_own_loops_under_torchrun_and_fabric(seen):
    sampler, expected = SAMPLERS["priority"](LABELS, batch_size=12), []
    for rows in sampler:
        sampler.report_losses(np.array(rows) / 60)
        expected.append((0, len(expected), rows))
    assert merged(*seen("own-loop")) == merged(expected)
    assert merged(*seen("fabric")) == alone("ratio")


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn", "ddp_fork"])
def test_lightnings_launchers(tmp_path, strategy):
    run("-m", "tests.integrations.lightning.jobs", "launched", tmp_path, strategy)
    assert merged(*read(tmp_path, "workers")) == merged(*read(tmp_path, "plain")) == alone()


def test_two_nodes(tmp_path):
    port = free_port()
    run_all(
        [(torchrun(1, "two_nodes", tmp_path, nodes=2, node=node, port=port), {}) for node in (0, 1)]
    )
    assert merged(*read(tmp_path, "nodes")) == alone()


def test_tensor_parallel_peers_share_a_batch_and_count_once(tmp_path):
    run(*on_ranks(4, "model_parallel", tmp_path))
    for name in ("priority", "validated"):
        first, its_peer, second, _ = read(tmp_path, name)
        assert first == its_peer
        assert merged(first, second) == alone(name)


def test_resuming_on_one_two_and_three_ranks(tmp_path):
    saver = SaveEverywhere(tmp_path, ["batch_end"])
    unbroken = alone(callbacks=[saver], max_epochs=3)
    run(*on_ranks(2, "resume", tmp_path, "two", saver.saved[2][0], 2))
    run(*on_ranks(3, "resume", tmp_path, "three", tmp_path / "two" / "4-batch_end.ckpt", 1))
    assert merged(*read(tmp_path, "two")) == unbroken[3:]
    assert merged(*read(tmp_path, "three")) == unbroken[7:]


def test_signals_at_random_lines_of_two_ranks(tmp_path):
    output = run(*on_ranks(2, tmp_path, 12, module="interrupt"))
    assert "12 resumes" in output


def test_ranks_with_global_seeds_of_their_own_use_rank_zeros(seen):
    expected = merged(fit(data_module("ratio", global_batch_size=12, seed=7)))
    assert merged(*seen("seeded")) == expected
    assert merged(*seen("seeded-own-loop")) == expected[:5]


def test_a_plain_dataloader_is_refused_with_the_cure(seen):
    assert all("Use SamplingLoader" in error for error in seen("plain"))


def test_two_ranks_resume_an_unfinished_accumulation(seen):
    assert seen("accumulation") == [14, 14]


@pytest.fixture(scope="module")
def combined(tmp_path_factory):
    folder = tmp_path_factory.mktemp("combined")
    run(*on_ranks(2, "combined", folder))
    return folder


@pytest.mark.parametrize("name", PACKED)
def test_a_token_budget_resumes_on_two_processes_and_then_on_one(combined, name):
    unbroken = read(combined, name)
    assert read(combined, f"{name}-resumed") == [rank[5:] for rank in unbroken]
    data, path = packed(PACKED[name]), combined / name / "5-batch_end.ckpt"
    on_one = fit(data, None, path, max_epochs=3)
    length = len(data.sampler)
    assert [step[:2] for step in on_one] == [divmod(at, length) for at in range(3 * length)][10:]
    # The two processes had packed these already.
    following = [rank[step][2] for step in range(5, 8) for rank in unbroken]
    assert [rows for *_, rows in on_one[:6]] == following
    drawn = [rows for *_, rows in [*unbroken[0][:5], *unbroken[1][:5], *on_one]]
    uses = np.bincount(np.concatenate(drawn), minlength=60)
    for members in np.eye(3, dtype=bool)[:, LABELS] if name == "feedback" else [slice(None)]:
        assert np.ptp(uses[members]) <= 1


def test_a_history_holds_all_ranks_losses_and_resumes_on_one(combined, tmp_path):
    whole, resumed = ls.SampleHistory(), ls.SampleHistory(tmp_path)
    steps = alone(callbacks=[whole])
    alone(ckpt_path=combined / "history/3-batch_end.ckpt", callbacks=[resumed])
    for means in (*read(combined, "history-means"), resumed.losses.mean):
        np.testing.assert_allclose(means, whole.losses.mean, rtol=1e-6)
    for log in (ls.DrawLog(combined / "draws"), resumed.draws):
        assert [sorted(log.step(at).indices) for at in range(10)] == [rows for *_, rows in steps]


def test_ranks_with_sources_of_their_own_log_positions_in_all_sources(combined):
    values = np.concatenate([Source(number, []).arrays[0] for number in range(5)])
    [(*_, expected)] = merged(*read(combined, "sources-5"))
    assert sorted(values[ls.DrawLog(combined / "own-draws").step(0).indices]) == expected


def test_several_loaders_on_two_processes(combined):
    ranks, monitor = read(combined, "several"), ls.SamplingMonitor()
    assert read(combined, "several-resumed") == [rank[4:] for rank in ranks]
    for step, *parts in zip(fit(two_sets(), Paired(), callbacks=[monitor]), *ranks, strict=True):
        assert all(sorted(step[name]) == sorted(parts[0][name] + parts[1][name]) for name in step)
    losses = [record["loss"] for record in monitor.by_loader["unlabelled"].epochs.values()]
    assert np.allclose(read(combined, "losses")[0], losses)
