# Any other Trainer argument can be added with a plus: +trainer.limit_train_batches=10
_target_: lightning.pytorch.Trainer
default_root_dir: ${output_dir}
accelerator: auto
strategy: auto
devices: 1
num_nodes: 1
precision: 32-true
max_epochs: 30
max_steps: -1
max_time: null
accumulate_grad_batches: 1
num_sanity_val_steps: 0
log_every_n_steps: 50
enable_progress_bar: null  # only on a terminal
enable_model_summary: false
