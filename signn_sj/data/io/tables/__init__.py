"""One reader for each kind of table: edges, labels, features, signals and queries."""
