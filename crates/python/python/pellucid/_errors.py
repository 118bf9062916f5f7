"""The exceptions that the engine raises."""


class Error(Exception):
    """The base of all of pellucid's exceptions."""


class InvalidArgument(Error, ValueError):
    """An input, an option or an environment variable is wrong."""


class InvalidModel(Error, ValueError):
    """The file is damaged, or is no model."""


class NoSuchFile(Error, FileNotFoundError):
    """A file does not exist."""


class Unsupported(Error, NotImplementedError):
    """The model or the options need something that pellucid does not have."""


class Fail(Error, RuntimeError):
    """A node cannot work on its values, a limit was passed, or a file cannot be used."""


class Cancelled(Fail):
    """`RunOptions.terminate` ended the run."""
