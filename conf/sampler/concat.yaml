# A quota from each source. To use weights or power, set samples_per_subset to null.
_target_: lightning_sampling.ConcatSampler
samples_per_subset: 50
weights: null
power: null
replacement: false
shuffle: true
repeat: 1
steps_per_epoch: null
