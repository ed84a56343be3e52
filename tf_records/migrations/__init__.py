"""Converting what earlier releases stored into today's format."""
