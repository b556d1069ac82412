"""Many tracks side by side in the vector lanes of the processor."""
