"""From out-of-fold scores to answers that can be trusted, in three separate parts.

- Calibration turns scores into estimates: probabilities in `labels`, and a value with its interval
  in `amounts`. Both are fitted on a `calibration_set`.
- The review policy, in `policy`, says which answers need a person.
- The `alarm` watches spot checks of a model in use, and rings if its promise is broken.

`base` has what a model stores of the first two. Nothing here needs TensorFlow or SciPy to import.
"""
