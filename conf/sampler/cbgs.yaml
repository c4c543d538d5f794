# An equal part of the epoch for each class, in multi-label data.
_target_: lightning_sampling.CBGSSampler
groups: false
steps_per_epoch: null
