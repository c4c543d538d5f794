# All classes equally, times how hard the model finds each. Chosen on Fashion-MNIST's validation
# set. The class itself defaults to a linear mix, add, and an alpha of 1.
_target_: lightning_sampling.ClassPrioritySampler
_partial_: true
power: 0
mix: 1
combine: multiply
prior_weight: 1  # for combine=add
rescale: false
alpha: 0.7
signal: null  # relative to recent losses; or score, loss, entropy
cap: 6.9
source: train
momentum: 0
update_every: null
focus: 0  # the part of the draws that favours hard samples
steps_per_epoch: null
within: null  # a column, or a list of them, whose values take turns
within_power: 0
bucket_by: null  # a column of lengths
max_tokens: null
