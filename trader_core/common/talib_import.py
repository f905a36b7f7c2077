"""Imports TA-Lib without pandas, which would take longer than a small backtest does."""

import sys
from importlib import import_module
from types import ModuleType


class _PandasClass(type):
    """Stands for the pandas class of its name, and imports pandas only to make an instance."""

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, getattr(sys.modules.get("pandas"), cls.__name__, ()))

    def __call__(cls, *arguments: object, **options: object) -> object:
        return getattr(import_module("pandas"), cls.__name__)(*arguments, **options)


def import_talib() -> None:
    """Import TA-Lib. Call this before any thread starts that may import pandas.

    TA-Lib imports pandas only to take and return its two classes, which goes on working.
    """
    if "talib" in sys.modules or "pandas" in sys.modules:
        return
    stand_in = sys.modules["pandas"] = ModuleType("pandas")
    vars(stand_in).update({name: _PandasClass(name, (), {}) for name in ("Series", "DataFrame")})
    try:
        import_module("talib")
    finally:
        del sys.modules["pandas"]
        # TA-Lib also imports polars, which keeps the module that it has found.
        vars(stand_in).clear()
        vars(stand_in)["__getattr__"] = lambda name: getattr(import_module("pandas"), name)
