# @package _global_
# Fine-tune a pretrained backbone on your images. Needs the `pretrained` extra.
defaults:
  - override /data: images
  - override /model: pretrained
  - override /sampler: sqrt
trainer: {max_epochs: 10}
data:
  transform: {size: 224, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
  eval_transform: {mean: "${data.transform.mean}", std: "${data.transform.std}"}
