"""Takes cases from a source, a frame or a request to their rows and evidence.

model_choice.py opens the model that a user names; portable_model.py and model_process.py let it
travel to other processes. For `predict`, a case then passes:

1. write_predictions.py, which checks the source, and drives the steps below.
2. rows.py, which prepares its photos, has answers.py ask the model in batches, and makes its row.
3. With --explain, evidence.py, which finds the evidence, and evidence_table.py, which lays it out.
4. With --label_next, active_learning.py, which may choose it for labelling.
5. rows.py again, which ranks it once the last case has come, and totals.py, which counts it.

prediction_files.py names the files, and with added_columns.py keeps a user's from being replaced.
"""
