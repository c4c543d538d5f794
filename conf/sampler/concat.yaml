# A quota from each source. To use weights or power, set samples_per_subset to null.
_target_: lightning_sampling.ConcatSampler
_partial_: true
samples_per_subset: 50
weights: null
power: null
max_repeats: null
replacement: false
shuffle: true
repeat: 1
adapt: 0  # how strongly shares follow losses; 1 is in proportion
adapt_source: train
focus: 0  # the part of the draws that favours hard samples
steps_per_epoch: null
within: null  # a column, or a list of them, whose values take turns
within_power: 0
bucket_by: null  # a column of lengths
max_tokens: null
