# @package _global_
defaults:
  - fashion_lt
  - override /sampler: weighted
