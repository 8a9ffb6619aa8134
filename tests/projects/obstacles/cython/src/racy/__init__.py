from racy._core import bump

__all__ = ["bump"]
