# Nested wrappers, shared arguments and padded dict batches.
defaults: [common, _self_]
_target_: lightning_sampling.SamplingDataModule
train:
  _target_: lightning_sampling.app.config.build_dataset
  _recursive_: false
  shared: {part: train}
  dataset:
    _target_: lightning_sampling.ConcatDataset
    datasets:
      common: {_target_: lightning_sampling.app.scenes.DigitScenes, size: 1200, imbalance: 100}
      curated:
        _target_: lightning_sampling.RepeatDataset
        times: 2
        dataset: {_target_: lightning_sampling.app.scenes.DigitScenes, size: 60, imbalance: 5}
val: {_target_: lightning_sampling.app.scenes.DigitScenes, part: val, size: 301, imbalance: 1}
test: {_target_: lightning_sampling.app.scenes.DigitScenes, part: test, size: 401, imbalance: 1}
collate_fn:
  _target_: lightning_sampling.Collate
  pad: {image: 0}
  ragged: [digits]
