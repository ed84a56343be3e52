"""The papers' tables and figures, run on any records.

nested_tables.py and miml_tables.py plan each table: its trainings, its claims, and how to fill it
in from their stored results. experiment.py carries the plan out.
"""
