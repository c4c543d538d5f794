# All classes equally.
_target_: lightning_sampling.ClassBalancedSampler
power: 0
mix: 1
samples_per_class: 1
steps_per_epoch: null
