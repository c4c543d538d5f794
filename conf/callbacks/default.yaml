sampling_monitor:
  _target_: lightning_sampling.SamplingMonitor
  by_class: true
sample_history:
  _target_: lightning_sampling.SampleHistory
  folder: ${output_dir}/draws  # for trace=STEP; null saves its 8 bytes a draw
hard_samples:
  _target_: lightning_sampling.app.hard_samples.HardSamples
  folder: ${output_dir}
  most: 10000
progress:
  _target_: lightning.pytorch.callbacks.TQDMProgressBar
  refresh_rate: 20
best:
  _target_: lightning_sampling.app.checkpoints.BestCheckpoint
  dirpath: ${output_dir}/checkpoints
  filename: best
  monitor: ${monitor}
  mode: null  # min for an error or a loss, else max
  enable_version_counter: false
last:
  _target_: lightning_sampling.app.checkpoints.LastCheckpoint
  path: ${output_dir}/checkpoints/last.ckpt
  every_n_steps: 1000
