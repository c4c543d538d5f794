defaults: [classifier, _self_]
net:
  _target_: lightning_sampling.app.nets.MLP
  hidden: [256]
  dropout: 0
