defaults:
  - sampler: balanced
  - _self_

hydra:
  searchpath: [pkg://lightning_sampling.presets]

resume: null
data:
  _target_: lightning_sampling.SamplingDataModule
  sampler: ${sampler}
  batch_size: 8
trainer:
  _target_: lightning.Trainer
  accelerator: cpu
  devices: 1
  max_epochs: 3
  callbacks:
    - _target_: lightning.pytorch.callbacks.ModelCheckpoint
      dirpath: saved
      filename: "{step}"
      every_n_train_steps: 25
      save_top_k: -1
