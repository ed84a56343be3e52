"""The page on which a person confirms or corrects the flagged cases.

It is page.html with one script, whether it is a file that needs no server (page.py), or the queue
that `review` serves from a memory. For the queue, recorder.py stores the cases, and weeks.py makes
the lead's figures. cards.py says what is shown of a case, and saved_table.py what is kept of it.
"""
