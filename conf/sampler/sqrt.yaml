# Classes by the square root of their size.
_target_: lightning_sampling.ClassBalancedSampler
power: 0.5
mix: 1
steps_per_epoch: null
