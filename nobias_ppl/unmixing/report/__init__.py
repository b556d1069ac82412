"""The figures and text of the report on an unmixing."""
