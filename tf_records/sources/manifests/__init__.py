"""Tables that list cases: manifests of photos, and the table of --cases that joins any source.

`columns` opens one and finds each column's role, `BagTable` reads its rows, and `BagCollector`
gathers what they say of each case. The readers of folders and vectors use the collector too.
"""
