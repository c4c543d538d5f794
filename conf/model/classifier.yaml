# The options that the other models share. Alone, it takes any nn.Module: model.net._target_=my.Net
_target_: lightning_sampling.app.classifier.Classifier
net:
  _target_: ???
lr: 0.003
weight_decay: 0.01
loss: cross_entropy  # or logit_adjusted, importance_weighted
tau: 1.0
input_noise: 0.0
decision: null  # threshold for two classes, else trained; or balanced, natural
retrain_head_at: null
seed: ${seed}
