"""The page on which a person confirms or corrects the flagged cases."""
