"""What the stored formats share: their version, weights by name, and the migration."""

FORMAT_VERSION = 3
