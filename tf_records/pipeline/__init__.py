"""From the index to batches: planning an epoch, filling sub-bags, and the tf.data data set."""
