defaults: [common, _self_]
_target_: lightning_sampling.TableDataModule
path: ???
label: ???  # a column of classes, or a list of yes-or-no columns
label_separator: null  # what joins the labels of a row, if it can have several
unlabelled: refuse  # or skip
id: null
ignore: null
categorical: null
numeric: null
# How to split: by label unless one of these is set.
group: null
time: null
split: null
val_path: null
test_path: null
val_size: 0.15
test_size: 0.15
split_seed: 0
keep_together: true  # copies, and rows that share an id, stay on one side
# What the sampler sees, beyond the label.
strata: null
source: null
# Only for files that are ambiguous.
encoding: utf-8
decimal: null
date_order: null
missing: null
header: true
exact_labels: false
max_categories: 64
global_batch_size: 192
eval_batch_size: 8192
