"""Loads the real trainers of trl, whose own import loads none of them."""

from importlib import import_module

from ..loading import load_each, touch


def load() -> None:
    import_module("trl")


def load_features() -> None:
    trainers = filter(offers, ("SFTTrainer", "DPOTrainer", "GRPOTrainer"))
    load_each(lambda name: touch("trl", f"{name}.train"), trainers)


def offers(name: str) -> bool:
    """`hasattr` would load the class, and take an AttributeError on the way for its absence."""
    return name in dir(import_module("trl"))
