defaults: [classifier, _self_]
net:
  _target_: lightning_sampling.app.nets.SmallCNN
  channels: [16, 32]
