defaults:
  - _self_
  - trainer: default
  - sampler: shuffle
  - model: mlp
  - data: digits
  - callbacks: default
  - logger: csv
  - experiment: null
  - override hydra/job_logging: none  # or Lightning says everything twice

seed: 0
preview: false  # print what the sampler will do, and stop
trace: null  # print the samples of this step of the folder's run, and stop
ckpt_path: null  # resume from this checkpoint
weights: null  # or start afresh from its weights
# It chooses the best checkpoint, and is what a sweeper gets. By default, val/average_precision for
# two classes or several labels a sample, and else val/balanced_accuracy.
monitor: null
threshold:  # for yes or no, one aim; by default, the best balanced accuracy
  precision: null
  recall: null
  miss_cost: null  # in false alarms
  value: null
output_dir: ${hydra:runtime.output_dir}

hydra:
  output_subdir: null  # the run writes .hydra/ itself, once it is not refused
  run:
    # A folder that holds a checkpoint is resumed, so two runs must never share one by chance.
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  job:
    name: train
  callbacks:
    sweep_report:
      _target_: lightning_sampling.app.sweep.SweepReport
  help:
    header: |
      Train a classifier on imbalanced data. For example:

        python train.py sampler=priority trainer.devices=2 trainer.accelerator=cpu
        python train.py sampler=balanced preview=true
        python train.py data=table data.path=claims.csv data.label=fraud sampler=ratio
        python train.py -m data=digits_binary sampler=ratio sampler.ratio=1,3,9 seed=0,1,2
