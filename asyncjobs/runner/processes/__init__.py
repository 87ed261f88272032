"""Tasks with `process=True`, as their runner sees them. The child's side is `api/child.py`."""
