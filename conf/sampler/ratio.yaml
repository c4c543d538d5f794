# So many samples of label 0 for each other sample. A mapping gives any classes any shares.
_target_: lightning_sampling.RatioSampler
ratio: 1
steps_per_epoch: null
