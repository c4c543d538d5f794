_target_: lightning_sampling.app.scenes.SceneTagger
lr: 0.01
