"""What a plug-in's entry point module needs."""

from spanloom._plugins.specs import Adapter, Hooks, Processor, hookimpl

__all__ = ["Adapter", "Hooks", "Processor", "hookimpl"]
