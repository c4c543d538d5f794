# All classes equally, and within each, mostly the samples that the model finds hard.
_target_: lightning_sampling.ClassBalancedSampler
_partial_: true
power: 0
mix: 1
focus: 0.9
focus_correction: null  # from 0 to 1; by default it rises as a class is gone through
update_every: null
steps_per_epoch: null
within: null  # a column, or a list of them, whose values take turns
within_power: 0
bucket_by: null  # a column of lengths
max_tokens: null
