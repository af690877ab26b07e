"""Few-shot image classification with CLIP. Names load on first use, so importing is instant."""

__version__ = "0.1.0"

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .core.errors import InputError as InputError
    from .core.registry import list_methods as list_methods
    from .core.registry import make_adapter as make_adapter
    from .library.backbone import Backbone as Backbone
    from .library.classifier import FewShotClassifier as FewShotClassifier
    from .library.sources import find_pictures as find_pictures

_HOMES = {
    "Backbone": "library.backbone",
    "FewShotClassifier": "library.classifier",
    "InputError": "core.errors",
    "find_pictures": "library.sources",
    "list_methods": "core.registry",
    "make_adapter": "core.registry",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
