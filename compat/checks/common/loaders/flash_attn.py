"""Loads the compiled extension of flash-attn, and the functions that transformers takes from it."""

from importlib import import_module

from ..loading import touch


def load() -> None:
    import_module("torch")  # the extension links to its libraries
    touch("flash_attn.flash_attn_interface", "flash_attn_func")
    touch("flash_attn.bert_padding", "pad_input", "unpad_input")
