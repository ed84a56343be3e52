"""What the pages share: the template engine, formats of numbers, charts, and each task's words."""
