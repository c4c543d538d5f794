# Is it an 8?
defaults: [digits, _self_]
positive: 8
