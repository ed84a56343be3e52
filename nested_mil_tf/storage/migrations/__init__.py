"""Converting what earlier releases stored into today's format.

No other code knows of an earlier version. Files are converted as they are read, so a read-only
folder opens. Only a run that goes on training is converted on disk.
"""
