"""What `test_gpu.py` runs under `torch.distributed.run`, each process as a node with one GPU."""

import os
import sys
from functools import partial
from pathlib import Path

import torch
from lightning.pytorch.strategies import DDPStrategy, FSDPStrategy

from tests.helpers import Recorder, SaveEverywhere, data_module, fit
from tests.integrations.lightning.jobs import leave, write
from tests.integrations.lightning.learner import assert_continues, train
from tests.integrations.lightning.uneven_jobs import CASES, Gatherer, evaluate

ON_GPU = {"accelerator": "gpu", "devices": 1, "num_nodes": int(os.environ.get("WORLD_SIZE", 1))}


def check_resumes(folder, strategy=lambda: "auto", **options):
    saver, options = SaveEverywhere(folder), ON_GPU | options
    unbroken = train(callbacks=[saver], strategy=strategy(), **options)
    for path, done in saver.saved[1:-3:3]:
        resumed = train(ckpt_path=path, strategy=strategy(), **options)
        assert len(resumed.batches) == 15 - done
        assert_continues(resumed, unbroken, path.name)
    return len(saver.saved[1:-3:3])


class LossesOnCpu(Recorder):
    def losses(self, batch):
        return super().losses(batch).cpu()


def main(backend, folder):
    fsdp = partial(FSDPStrategy, process_group_backend=backend, auto_wrap_policy={torch.nn.Linear})
    strategies = {
        "ddp": lambda: DDPStrategy(process_group_backend=backend),
        "fsdp": fsdp,
        "fsdp-sharded": partial(fsdp, state_dict_type="sharded"),
    }
    for name in sys.argv[3:]:
        options = {"strategy": strategies[name](), **ON_GPU}
        write(
            f"{name}-batches", fit(data_module(global_batch_size=12, device_feed=True), **options)
        )
        options = {"strategy": strategies[name](), **ON_GPU}
        write(f"{name}-on-cpu", fit(data_module(global_batch_size=12), LossesOnCpu(), **options))
        # Under FSDP each rank has buffers of its own, and a checkpoint holds one rank's.
        norm = torch.nn.BatchNorm1d if name == "ddp" else torch.nn.LayerNorm
        write(
            f"{name}-resumes",
            check_resumes(Path(folder, name), strategies[name], norm=norm, device_feed=True),
        )
        for case in CASES if ON_GPU["num_nodes"] > 1 else ():
            evaluate(
                name,
                Gatherer(),
                *case,
                **options | {"strategy": strategies[name]()},
                inference_mode=False,
            )


if __name__ == "__main__":
    main(*sys.argv[1:3])
    leave()
