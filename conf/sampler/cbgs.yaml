# An equal part of the epoch for each class, in multi-label data.
_target_: lightning_sampling.CBGSSampler
groups: false
steps_per_epoch: null
bucket_by: null  # a column of lengths
max_tokens: null
