seed: 0
preview: false
ckpt_path: null
weights: null
monitor: val/average_precision
threshold:
  precision: null
  recall: null
  miss_cost: null
  value: null
output_dir: ${hydra:runtime.output_dir}
trainer:
  _target_: lightning.pytorch.Trainer
  default_root_dir: ${output_dir}
  accelerator: cpu
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: 32-true
  max_epochs: 2
  max_steps: -1
  max_time: null
  accumulate_grad_batches: 1
  num_sanity_val_steps: 0
  log_every_n_steps: 50
  enable_progress_bar: null
  enable_model_summary: false
sampler:
  _target_: lightning_sampling.ClassBalancedSampler
  power: 0.5
  mix: 1
  steps_per_epoch: null
model:
  _target_: lightning_sampling.app.classifier.Classifier
  net:
    _target_: lightning_sampling.app.nets.MLP
    hidden:
    - 4
    dropout: 0
  lr: 0.003
  weight_decay: 0.01
  loss: cross_entropy
  tau: 1.0
  input_noise: 0.0
  decision: null
  retrain_head_at: null
  seed: ${seed}
data:
  seed: ${seed}
  global_batch_size: 8
  batch_size: null
  eval_batch_size: 64
  num_workers: 0
  _target_: lightning_sampling.ImageDataModule
  path: photos
  root: null
  label: null
  label_separator: null
  unlabelled: refuse
  file: file
  group: null
  time: null
  split: null
  val_path: null
  test_path: null
  val_size: 0.15
  test_size: 0.15
  split_seed: 0
  keep_together: true
  exact_labels: false
  encoding: utf-8
  date_order: null
  verify: true
  mode: RGB
  white: null
  transform:
    _target_: lightning_sampling.ImageTransform
    size: 4
    augment: true
    mirror: false
  eval_transform:
    _target_: lightning_sampling.ImageTransform
    size: ${oc.select:data.transform.size,64}
callbacks:
  sampling_monitor:
    _target_: lightning_sampling.SamplingMonitor
    by_class: true
  progress:
    _target_: lightning.pytorch.callbacks.TQDMProgressBar
    refresh_rate: 20
  best:
    _target_: lightning_sampling.app.checkpoints.BestCheckpoint
    dirpath: ${output_dir}/checkpoints
    filename: best
    monitor: ${monitor}
    mode: null
    enable_version_counter: false
  last:
    _target_: lightning_sampling.app.checkpoints.LastCheckpoint
    path: ${output_dir}/checkpoints/last.ckpt
    every_n_steps: 1000
logger:
  _target_: lightning.pytorch.loggers.CSVLogger
  save_dir: ${output_dir}
  name: logs
