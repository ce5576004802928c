"""Finding out which getters a variable is being read through."""

import sys
from types import FrameType

from ..custom_getters import reading

_PACKAGE = __name__.partition(".")[0]
# The getters of the library that do not say what they do through `reading`.
_SILENT_GETTERS = {
    "freezing": None,
    "overriding": "override_args",
    "restoring": "restore_initializer",
    "bayes_by_backprop": "bayes_by_backprop",
}


def getters_at_work(name: str) -> list[str]:
    """The getters that the request under way has come through, the nearest first.

    Routers, contexts and scopes choose among plain functions, so only the stack shows which ran.
    """
    readings = reading.readings_of(name)
    effects = [each.effect for each in readings]
    found: list[str | None] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        source, function = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        package, *path = source.split(".")
        if package == "tensorflow" and function == "get_variable":
            break
        if frame.f_code is reading.Request.companion.__code__:
            break
        if frame.f_code is reading.Request.read.__code__:
            found.append(effects.pop() if effects else None)
        elif package not in (_PACKAGE, "tensorflow"):
            found.append(_function_name(frame))
        elif path[:1] == ["custom_getters"] and path[1] in _SILENT_GETTERS:
            found.append(_SILENT_GETTERS[path[1]] or function)
        frame = frame.f_back
    return [each for each in found if each]


def _function_name(frame: FrameType) -> str:
    code = frame.f_code
    if code.co_name == "__call__":
        return type(frame.f_locals.get("self")).__name__
    return code.co_name.strip("<>")
