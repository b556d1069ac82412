"""The recurrent network that names a kind of diffusion."""
