# From natural to balanced over the run.
_target_: lightning_sampling.ClassBalancedSampler
power: 0
mix: linear
steps_per_epoch: null
