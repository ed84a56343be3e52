"""Small models beside the members: experts on a case's columns, and the stack that weighs all."""
