"""From the index to batches of instances.

batch_plans.py plans an epoch from the index alone, and loaded.py says what a loader gives.
Neither needs TensorFlow. The rest is the tf.data pipeline that carries the plans out: fill.py fills
short sub-bags, read.py reads the records, and dataset.py chains both with decoding and cropping.
parallel.py says how every stage runs.
"""
