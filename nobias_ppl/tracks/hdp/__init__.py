"""The sticky HDP prior of both track models."""
