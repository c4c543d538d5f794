# Is it a shirt?
defaults: [fashion_mnist, _self_]
positive: 6
