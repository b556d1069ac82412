"""Whether the optional dependencies of the classifier are there, asked without importing them."""

from importlib.util import find_spec

HOW_TO_INSTALL = (
    "Naming the type of diffusion needs TensorFlow and Keras. "
    "Get them with: pip install 'nobias_ppl[rnn]'"
)


def is_installed() -> bool:
    return all(find_spec(name) is not None for name in ("keras", "tensorflow"))
