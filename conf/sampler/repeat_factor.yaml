# Repeat the samples that contain a class rarer than the threshold.
_target_: lightning_sampling.RepeatFactorSampler
threshold: 0.1
rounding: stochastic
unlabelled: keep
groups: false
steps_per_epoch: null
bucket_by: null  # a column of lengths
max_tokens: null
