"""What a plug-in's entry point module needs."""

from spanloom._plugins.specs import Adapter, FindingRule, Hooks, Job, Processor, Screen, hookimpl

__all__ = ["Adapter", "FindingRule", "Hooks", "Job", "Processor", "Screen", "hookimpl"]
