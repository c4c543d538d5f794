# @package _global_
# Two stages (Kang et al., ICLR 2020): natural sampling, then a new head on balanced batches.
defaults:
  - override /sampler: balanced
model: {retrain_head_at: 0.7}
sampler:
  mix:
    _target_: lightning_sampling.Switch
    at: ${model.retrain_head_at}
