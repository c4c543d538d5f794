# Repeat the samples that contain a class rarer than the threshold.
_target_: lightning_sampling.RepeatFactorSampler
_partial_: true
threshold: 0.1
rounding: stochastic
unlabelled: keep
groups: false
adapt: 0  # how strongly shares follow losses; 1 is in proportion
adapt_source: train
focus: 0  # the part of the draws that favours hard samples
steps_per_epoch: null
bucket_by: null  # a column of lengths
max_tokens: null
