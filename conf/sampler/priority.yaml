# Natural, then balanced for the last 40% of the run, plus the classes that the model finds hard.
# Chosen on Fashion-MNIST-LT's validation set. The class itself defaults to linear and 1.
_target_: lightning_sampling.ClassPrioritySampler
power: 0
mix: switch
prior_weight: 4
combine: add
rescale: false
alpha: 1
signal: null  # relative to recent losses; or score, loss, entropy
cap: 6.9
source: train
momentum: 0
update_every: null
steps_per_epoch: null
within: null  # a column, or a list of them, whose values take turns
within_power: 0
bucket_by: null  # a column of lengths
max_tokens: null
