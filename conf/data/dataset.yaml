# Any dataset of (input, label) pairs that shows its labels.
defaults: [common, _self_]
_target_: lightning_sampling.SplitDataModule
dataset:
  _target_: ???
val_size: 0.15
test_size: 0.15
split_seed: 0
