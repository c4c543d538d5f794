seed_everything: 0
data:
  batch_size: 8
optimizer:
  class_path: torch.optim.AdamW
  init_args: {lr: 0.05}
trainer:
  accelerator: cpu
  max_epochs: 3
  callbacks:
    - class_path: ModelCheckpoint
      init_args: {dirpath: saved, filename: "{step}", every_n_train_steps: 25, save_top_k: -1}
