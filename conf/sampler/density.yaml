# Rare values of a continuous target more often.
_target_: lightning_sampling.WeightedSampler.inverse_density
_partial_: true
power: 0.5
bandwidth: null
max_ratio: 100
column: null  # by default, the labels
steps_per_epoch: null
bucket_by: null  # a column of lengths
max_tokens: null
