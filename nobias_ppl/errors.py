"""The errors that are the user's to mend. The command line prints them and exits with status 2."""


class InputError(ValueError):
    """A file, option or value cannot be used. The message gives the cause and the mend."""


class UnsupportedModelError(ValueError):
    """A step method cannot sample this model. The message names the variable and the way out."""


class ConvergenceWarning(UserWarning):
    """A run ended before its chains had converged. The message names what is unsettled."""
