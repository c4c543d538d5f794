import json

from tests.helpers import (
    Recorder,
    free_port,
)


class Scoring(Recorder):
    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        name = self.trainer.datamodule.names("val")[dataloader_idx]
        self.log(f"count {name}", float(len(batch[0])), reduce_fx="sum", add_dataloader_idx=False)

    def predict_step(self, batch):
        return batch[0]


def on_ranks(ranks, *job, module="jobs"):
    return ["-m", "tests.ranks", ranks, f"tests.integrations.lightning.{module}", *job]


def torchrun(ranks, *job, module="jobs", nodes=1, node=0, port=None):
    address = ["--master-addr=127.0.0.1", f"--master-port={port or free_port()}"]
    layout = [f"--nproc-per-node={ranks}", f"--nnodes={nodes}", f"--node-rank={node}"]
    return [
        "-m",
        "torch.distributed.run",
        *address,
        *layout,
        "-m",
        f"tests.integrations.lightning.{module}",
        *job,
    ]


def read(folder, name):
    return [json.loads(path.read_text()) for path in sorted(folder.glob(f"{name}.*.json"))]
