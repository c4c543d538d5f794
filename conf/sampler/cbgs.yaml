# An equal part of the epoch for each class, in multi-label data.
_target_: lightning_sampling.CBGSSampler
_partial_: true
groups: false
adapt: 0  # how strongly shares follow losses; 1 is in proportion
adapt_source: train
focus: 0  # the part of the draws that favours hard samples
steps_per_epoch: null
bucket_by: null  # a column of lengths
max_tokens: null
