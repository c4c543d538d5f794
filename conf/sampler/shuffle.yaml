# Natural frequencies.
_target_: lightning_sampling.ShuffleSampler
steps_per_epoch: null
bucket_by: null  # a column of lengths
max_tokens: null
