"""The page on which a person confirms or corrects the flagged cases. Start at page.py.

It is one file that needs no server: page.html, the cases as JSON, and the script page.js.
"""
