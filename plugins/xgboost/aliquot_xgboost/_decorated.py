"""Where XGBoost keeps the functions that `enable` replaces.

This module stands outside `_host`, because it is needed while XGBoost is still being imported.
"""

from typing import Any


def inner_place(owner: Any, name: str) -> tuple[Any, str]:
    """Return the object and the attribute that hold the undecorated `owner.name`.

    XGBoost wraps `train`, `cv` and `fit` in a decorator that checks for keywords. The place
    returned is the cell of that decorator's closure which holds the real function. Replacing
    `owner.name` would be plainer, but it would miss a program that has already run `from xgboost
    import train`, and would bypass the wrappers that other libraries have put around the function.
    XGBoost has no hook that runs before these calls.

    If the decorator is absent, the place is `(owner, name)`, and names that were imported earlier
    stay unpatched.
    """
    function = getattr(owner, name)
    while hasattr(function, "__wrapped__"):
        if getattr(function, "__globals__", {}).get("__package__") == "xgboost":
            for cell in function.__closure__ or ():
                if cell.cell_contents is function.__wrapped__:
                    return cell, "cell_contents"
        function = function.__wrapped__
    return owner, name
