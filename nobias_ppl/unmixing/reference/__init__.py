"""Unmixing with a reference: reading it, the model of its marker genes, and its step."""
