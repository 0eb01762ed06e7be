"""Compiles models for a Snapdragon's NPU, and runs them in this process. docs/python.md is the manual."""

from hexcast._errors import BadArgument, Busy, Cancelled, Error, TooLong
from hexcast._library import Stream
from hexcast._model import Model, picture
from hexcast._program import compile, main

__all__ = ["BadArgument", "Busy", "Cancelled", "Error", "Model", "Stream", "TooLong", "compile", "main", "picture"]
