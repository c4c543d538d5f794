import numpy as np
import pandas as pd
import pytest
from PIL import Image

import lightning_sampling as ls
from tests.app.helpers import rows_of, run_job, table, trained
from tests.data.images.helpers import write_images


def separable(rows=3000):
    """Two clear classes, of which 2% have the other's label. An id says which."""
    random = np.random.default_rng(0)
    truth, wrong = random.random(rows) < 0.2, random.random(rows) < 0.02
    x = random.normal(size=(rows, 4)) + 3 * truth[:, None]
    ids = [f"{'=wrong' if flag else 'right'} {row}" for row, flag in enumerate(wrong)]
    outcome = np.where(truth ^ wrong, "yes", "no")
    return pd.DataFrame(x).add_prefix("x").assign(draws=ids, outcome=outcome)


@pytest.mark.parametrize("sampler", ["shuffle", "ratio", "priority"])
def test_flipped_labels_head_the_list(tmp_path, sampler):
    data = table(tmp_path, frame := separable())
    trained(tmp_path, *data, "data.id=draws", f"sampler={sampler}", epochs=8)
    rows = rows_of(tmp_path / "hard_samples.csv")
    top = rows[: len(rows) // 100]
    assert len(top) == 21
    assert all(row["input_draws"].startswith("'=wrong") for row in top)
    labels = frame.set_index("draws").outcome
    assert all(row["label"] == labels[row["input_draws"].lstrip("'")] for row in rows)
    assert all(float(row["probability_of_label"]) < 0.5 for row in top)
    assert not (tmp_path / "hard_samples.png").exists()


def test_an_image_in_the_wrong_folder_is_named_and_shown(tmp_path):
    photos = write_images(tmp_path, (20, 20)) / "images"
    (photos / "dog/dog 03.png").rename(photos / "cat/stray.png")
    small = "data.transform.size=4", "data.global_batch_size=8", "data.test_size=0"
    trained(tmp_path, "data=images", f"data.path={photos}", *small, epochs=6)
    first = rows_of(tmp_path / "hard_samples.csv")[0]
    assert first["file"] == str(photos / "cat/stray.png")
    assert (first["label"], first["predicted"]) == ("cat", "dog")
    assert np.asarray(Image.open(tmp_path / "hard_samples.png")).std() > 0


def test_a_step_is_traced_to_ids_and_only_for_the_runs_own_data(tmp_path, capsys):
    data = *table(tmp_path, frame := separable(600)), "data.id=draws", "sampler=priority"
    trained(tmp_path, *data)
    capsys.readouterr()
    run_job(tmp_path, *data, "trace=4")
    lines = [line.rsplit(maxsplit=1) for line in capsys.readouterr().out.splitlines()[1:]]
    draws = ls.DrawLog(tmp_path / "draws").step(4)
    rows = ls.TableDataModule(frame, "outcome", id="draws").rows("train")[draws.indices]
    assert sorted(name for name, _ in lines) == sorted(frame.draws[rows])
    assert [float(loss) for _, loss in lines] == pytest.approx(sorted(draws.losses)[::-1], 1e-3)
    with pytest.raises(ls.SamplingError, match="split_seed is 1 here"):
        run_job(tmp_path, *data, "trace=4", "data.split_seed=1")
    with pytest.raises(ls.SamplingError, match="has no draws"):
        run_job(tmp_path / "other", *data, "trace=4")


def test_flipping_changes_only_those_training_labels():
    clean, noisy = (ls.DigitsDataModule(flipped=part) for part in (0, 0.1))
    labels = [data.whole.dataset.arrays[1] for data in (clean, noisy)]
    changed = np.flatnonzero(labels[0] != labels[1])
    assert changed.tolist() == noisy.rows("train")[noisy.flipped_samples()].tolist()
    assert len(changed) == round(0.1 * len(clean.rows("train")))
