import pytest
import torch

from lightning_sampling.app.checkpoints import AtomicCheckpointIO
from tests import kill_and_restart
from tests.app.helpers import rows_of, trained


def test_a_failed_save_keeps_the_previous_checkpoint(tmp_path):
    AtomicCheckpointIO().save_checkpoint({"step": 1}, tmp_path / "last.ckpt")
    with pytest.raises(TypeError):
        AtomicCheckpointIO().save_checkpoint(
            {"step": (step for step in [2])}, tmp_path / "last.ckpt"
        )
    assert torch.load(tmp_path / "last.ckpt") == {"step": 1}


def test_killed_and_restarted_gives_the_same_weights(tmp_path):
    first, second = kill_and_restart.main(tmp_path, kills=2)
    assert 0 < first < second < 12 * 7


def test_an_error_as_the_monitor_keeps_its_lowest(tmp_path):
    metrics = trained(tmp_path, "monitor=val/calibration_error", epochs=6)
    [log] = tmp_path.glob("logs/**/metrics.csv")
    errors = [float(error) for row in rows_of(log) if (error := row["val/calibration_error"])]
    assert metrics["val/calibration_error"] == pytest.approx(min(errors))
