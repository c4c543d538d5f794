defaults: [classifier, _self_]
net:
  _target_: lightning_sampling.app.nets.PretrainedNet
  name: microsoft/resnet-50
lr: 0.0003
