"""The adapter of the backend that Keras has in this process."""

import importlib
from typing import cast

import keras

from harness.training.adapter import Adapter

backend = cast(
    Adapter, importlib.import_module(f"harness.training.{keras.backend.backend()}_backend")
)
