"""The camera model's step method. samplers/camera.md derives it."""
