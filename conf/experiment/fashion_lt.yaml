# @package _global_
# The quality benchmark: the same data, model, optimiser and steps, whatever the sampler.
defaults:
  - override /data: fashion_mnist
  - override /model: mlp
trainer: {max_epochs: 30}
