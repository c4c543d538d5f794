# Batches of P classes with K samples each, for metric learning.
_target_: lightning_sampling.ClassBalancedSampler
_partial_: true
samples_per_class: 4
focus: 0  # the part of the draws that favours hard samples
steps_per_epoch: null
within: null  # a column, or a list of them, whose values take turns
within_power: 0
bucket_by: null  # a column of lengths
