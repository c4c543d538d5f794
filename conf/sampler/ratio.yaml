# So many samples of label 0 for each other sample. A mapping gives any classes any shares.
_target_: lightning_sampling.RatioSampler
_partial_: true
ratio: 1
focus: 0  # the part of the draws that favours hard samples
steps_per_epoch: null
within: null  # a column, or a list of them, whose values take turns
within_power: 0
bucket_by: null  # a column of lengths
max_tokens: null
