"""The nested multi-instance network (Stec, Klabjan and Utke)."""
