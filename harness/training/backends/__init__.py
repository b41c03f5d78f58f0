"""The adapter of the backend that Keras has in this process."""

import importlib
from typing import cast

import keras

from harness.training.backends.adapter import Adapter

backend = cast(Adapter, importlib.import_module(f"{__name__}.{keras.backend.backend()}"))
