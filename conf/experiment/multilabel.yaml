# @package _global_
# Variable-size, multi-label samples through repeat factors, aspect-ratio groups and padding.
defaults:
  - override /data: scenes
  - override /model: scenes
  - override /sampler: repeat_factor
monitor: val/mean_average_precision
sampler: {threshold: 0.3, groups: true}
trainer: {max_epochs: 8}
callbacks: {sampling_monitor: {by_class: false}}
