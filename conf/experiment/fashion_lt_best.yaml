# @package _global_
# Near-natural sampling with feedback, a logit-adjusted loss, and noise against memorising.
defaults:
  - fashion_lt
  - override /sampler: priority
sampler: {mix: 0, combine: add, alpha: 1}
model: {loss: logit_adjusted, tau: 1.2, input_noise: 0.2}
