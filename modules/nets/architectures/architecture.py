"""The base class of the built-in architectures."""

from collections.abc import Mapping

from ..._core.hints import Argument, CustomGetter
from ...base import AbstractModule


class Architecture(AbstractModule):
    """A module whose copies still know its settings, so that `save_pretrained` can write them."""

    _arguments: Mapping[str, Argument] | None = None

    def __init__(self, custom_getter: CustomGetter, name: str) -> None:
        super().__init__(custom_getter=custom_getter, name=name)
        # A user's subclass has other arguments, which need not be copyable. Nor need a getter be.
        if type(self).__module__.startswith(f"{__package__}."):
            self._arguments = {**self.get_config(), "custom_getter": None}
