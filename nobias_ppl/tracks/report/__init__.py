"""The figures and text of the reports on tracks."""
