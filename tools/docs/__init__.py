"""Generators for the tables and reference sections of the documentation."""
