# Natural frequencies.
_target_: lightning_sampling.ShuffleSampler
steps_per_epoch: null
