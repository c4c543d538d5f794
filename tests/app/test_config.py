from lightning_sampling.app.config import build_dataset


def test_shared_arguments_reach_the_leaves(tmp_path):
    (tmp_path / "a.ann").write_text("2")
    leaf = {"_target_": "tests.data.helpers.toy", "size": 1, "start": 1}
    files = {
        "_target_": "lightning_sampling.per_file",
        "files": str(tmp_path / "*.ann"),
        "shared": {"tags": [1, 2]},
    }
    files["build"] = {"_target_": "tests.data.helpers.annotated", "_partial_": True}
    repeated = {"_target_": "lightning_sampling.RepeatDataset", "times": 2, "dataset": leaf}
    config = {
        "_target_": "lightning_sampling.ConcatDataset",
        "datasets": [repeated, leaf | {"scale": 7}, files],
    }
    assert [x.item() for x, _ in build_dataset(config, shared={"scale": 5})] == [5, 5, 7, 0, 10]
