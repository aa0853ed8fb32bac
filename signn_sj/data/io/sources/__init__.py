"""Loading of files, archives, frames and graph objects as unparsed tables."""
