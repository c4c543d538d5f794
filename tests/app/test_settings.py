import numpy as np
import pytest
from PIL import Image

import lightning_sampling as ls
from tests.app.helpers import arrays, trained
from tests.data.images.helpers import write_images


def test_settings_that_would_be_ignored_are_refused(tmp_path):
    trained(tmp_path)
    with pytest.raises(ls.SamplingError, match=r"model\.lr is 0\.1 here but 0\.003"):
        trained(tmp_path, "model.lr=0.1")
    with pytest.raises(ls.SamplingError, match="Nothing reads the setting 'epochs'"):
        trained(tmp_path, "+epochs=2")
    assert trained(tmp_path, "data.num_workers=1", epochs=4)["train/samples"] == 4 * 7 * 48


def test_a_run_resumes_on_moved_files_but_not_on_other_contents(tmp_path):
    features, labels = np.arange(100.0)[:, None], np.arange(100) % 2
    trained(tmp_path, *arrays(tmp_path, features, labels))
    (moved := tmp_path / "moved").mkdir()
    assert trained(tmp_path, *arrays(moved, features, labels), epochs=4)["train/samples"] == 4 * 48
    with pytest.raises(ls.SamplingError, match="features is a file with checksum"):
        trained(tmp_path, *arrays(tmp_path, -features, labels))


def test_a_run_does_not_resume_on_other_images(tmp_path):
    images = write_images(tmp_path) / "images"
    options = "data=images", f"data.path={images}", "data.transform.size=4", "data.batch_size=4"
    trained(tmp_path, *options, epochs=1)
    for path in images.glob("dog/*.png"):
        Image.new("L", (5, 5)).save(path)
    with pytest.raises(ls.SamplingError, match="the images is checksum"):
        trained(tmp_path, *options)
