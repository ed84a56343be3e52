"""The stored model, its one graph, and its export."""
