"""Where XGBoost keeps the functions that `enable` replaces.

This fact about XGBoost stands outside `_host`, since it is needed while XGBoost is being imported.
"""

from typing import Any


def inner_place(owner: Any, name: str) -> tuple[Any, str]:
    """Return the object and attribute that hold the function which does a call's work.

    XGBoost wraps `train`, `cv` and `fit` in a decorator that checks for keywords. Replacing the
    function inside it reaches every name that the program has for the call, whenever it was
    imported, and leaves other libraries' wrappers at work. If the decorator is absent, this
    returns `(owner, name)`, and names that were imported earlier stay unpatched.
    """
    function = getattr(owner, name)
    while hasattr(function, "__wrapped__"):
        if getattr(function, "__globals__", {}).get("__package__") == "xgboost":
            for cell in function.__closure__ or ():
                if cell.cell_contents is function.__wrapped__:
                    return cell, "cell_contents"
        function = function.__wrapped__
    return owner, name
