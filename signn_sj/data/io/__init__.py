"""Input and output.

`sources` loads raw tables, `inference` assigns their column roles, `parsing` converts their cells,
and `tables` combines these steps for each kind of table. `read` is the entry point.
"""
