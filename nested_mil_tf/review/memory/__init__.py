"""`--memory`: the one record of every case that was answered, in a single SQLite file.

- database.py opens the file, and has its tables.
- answers.py adds each answer, and queues those that need a person.
- queue.py deals those cases to reviewers, and takes their decisions.
- history.py reads the answers and decisions back.
- erasing.py removes a case from every table.

The photos in which reuse is looked for are in the same file: see `reuse/memory.py`.
"""
