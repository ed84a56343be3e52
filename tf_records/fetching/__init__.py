"""Copies a user's photos and tables from their addresses to this machine.

`downloads` decides how many at once, what to try again and when to give up. `file_systems` makes
one attempt, through fsspec. Import them only once there is an address.

Records, runs and exports in a bucket are another matter, which `storage` sees to.
"""
