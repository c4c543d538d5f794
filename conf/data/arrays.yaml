# Two .npy files, mapped into memory.
defaults: [common, _self_]
_target_: lightning_sampling.SplitDataModule
dataset:
  _target_: lightning_sampling.datamodules.splitting.load_arrays
  features: ???
  labels: ???
val_size: 0.15
test_size: 0.15
split_seed: 0
keep_together: true  # copies stay on one side
