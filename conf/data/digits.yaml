defaults: [common, _self_]
_target_: lightning_sampling.DigitsDataModule
imbalance: 20
positive: null
flipped: 0  # the part of the training labels to make wrong
val_size: 0.15
test_size: 0.25
split_seed: 0
