# The options that every data config shares. Add other loader options with a plus.
seed: ${seed}
global_batch_size: 48  # over all devices, so that their number does not change the batches
batch_size: null  # for each device, instead
eval_batch_size: 1024
num_workers: 0
