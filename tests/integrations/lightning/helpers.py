from tests.helpers import (
    Recorder,
)


class Scoring(Recorder):
    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        name = self.trainer.datamodule.names("val")[dataloader_idx]
        self.log(f"count {name}", float(len(batch[0])), reduce_fx="sum", add_dataloader_idx=False)

    def predict_step(self, batch):
        return batch[0]
