"""TEMPORARY(lead): import these from run_folder."""

from nested_mil_tf.runs.run_folder import CHECKPOINT_FILE, PLAN_FILE, RECORDS_FOLDER  # noqa: F401
from nested_mil_tf.runs.run_folder import RunFolder as WorkFolder  # noqa: F401
