defaults: [common, _self_]
_target_: lightning_sampling.ImageDataModule
path: ???  # class folders, a list file or a table
root: null
# Columns, if path is a table.
label: null
label_separator: null
unlabelled: refuse  # or skip
file: file
group: null
time: null
split: null
val_path: null
test_path: null
val_size: 0.15
test_size: 0.15
split_seed: 0
keep_together: true  # copies stay on one side
exact_labels: false
encoding: utf-8
date_order: null
verify: true  # decode every image before training
cache_gb: 2  # on each machine, for decoded images
num_workers: null  # chosen for the machine
mode: RGB
white: null  # the brightest value of images with over 8 bits, such as 4095
transform:
  _target_: lightning_sampling.ImageTransform
  size: 64
  augment: true  # random crops
  mirror: false  # true suits photographs, but not digits, text or X-rays
eval_transform:
  _target_: lightning_sampling.ImageTransform
  size: ${oc.select:data.transform.size,64}
eval_batch_size: 64
