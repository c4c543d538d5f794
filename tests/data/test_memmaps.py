import pickle

import numpy as np
import pytest

from lightning_sampling.data.memmaps import ByName
from tests.helpers import run


@pytest.fixture
def mapped(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(100_000.0).reshape(-1, 10))
    return np.load(tmp_path / "x.npy", mmap_mode="r")


@pytest.mark.parametrize("view", [np.s_[:], np.s_[7:900:2, 3:], np.s_[::-1]])
def test_any_view_of_a_file_travels_by_name(mapped, view):
    sent = pickle.dumps(ByName(np.asarray(mapped[view])))
    assert len(sent) < 1000
    assert np.array_equal(pickle.loads(sent), mapped[view])


def test_changes_that_are_not_in_the_file_travel_as_a_copy(mapped):
    changed = np.load(mapped.filename, mmap_mode="c")
    changed[0] = -1
    assert pickle.loads(pickle.dumps(ByName(changed)))[0, 0] == -1


def test_a_spawned_worker_maps_the_file_itself(mapped, tmp_path):
    (tmp_path / "spawning.py").write_text("""if True:
        import numpy as np, lightning_sampling as ls

        class Own:
            def __init__(self):
                self.rows = np.load("x.npy", mmap_mode="r")
                self.ours = ls.ArrayDataset(self.rows, np.zeros(10_000, int))

            def __len__(self):
                return 1

            def __getitem__(self, index):
                return [isinstance(a.base, np.memmap) for a in (self.rows, self.ours.arrays[0])]

        if __name__ == "__main__":
            options = {"num_workers": 1, "multiprocessing_context": "spawn", "collate_fn": list}
            print(*ls.EvaluationLoader(Own(), batch_size=1, **options))
    """)
    assert "[[True, True]]" in run("spawning.py", cwd=tmp_path)
