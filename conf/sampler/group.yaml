# Every batch from one of the dataset's groups.
_target_: lightning_sampling.GroupSampler
_partial_: true
focus: 0  # the part of the draws that favours hard samples
steps_per_epoch: null
bucket_by: null  # a column of lengths
