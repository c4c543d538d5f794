# Progressive, plus the classes that the model finds hard.
_target_: lightning_sampling.ClassPrioritySampler
power: 0
mix: linear
prior_weight: 1
combine: add
rescale: false
alpha: 1
signal: score
cap: 6.9
source: train
momentum: 0
update_every: null
steps_per_epoch: null
