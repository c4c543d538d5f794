defaults: [common, _self_]
_target_: lightning_sampling.FashionMNISTDataModule
root: null
imbalance: 100
positive: null
flipped: 0  # the part of the training labels to make wrong
val_per_class: null
split_seed: 0
global_batch_size: 128
