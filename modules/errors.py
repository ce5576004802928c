"""The exceptions that modules raise."""


class Error(Exception):
    """Base class of Sestet's own exceptions."""


class NotConnectedError(Error):
    """Something that only exists after a module's first call was asked for before it."""


class ParentNotBuiltError(Error):
    """A module was called before the module that it takes its shapes from."""


class IncompatibleShapeError(Error):
    """An input or an argument has a shape that the module cannot work with."""


class UnderspecifiedError(Error):
    """A size that the module needs in order to make its variables is unknown."""


class NotSupportedError(Error):
    """The module cannot do what was asked of it."""


class NotInitializedError(Error):
    """A subclass did not call `super().__init__`."""


class DifferentGraphError(Error):
    """A module that belongs to one graph was used in another."""


class ModuleInfoError(Error):
    """An entry of a meta graph's `sonnet` collection cannot be read."""
