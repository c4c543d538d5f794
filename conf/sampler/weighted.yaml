# Independent inverse-frequency draws, as torch's WeightedRandomSampler makes them.
_target_: lightning_sampling.WeightedSampler.inverse_frequency
_partial_: true
replacement: true
steps_per_epoch: null
bucket_by: null  # a column of lengths
max_tokens: null
