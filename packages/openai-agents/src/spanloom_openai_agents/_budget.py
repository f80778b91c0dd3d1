"""Let a budget stop a run. The SDK has no hook for that but the run's own input filter."""

import dataclasses
import inspect
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agents import RunConfig
    from agents.run import CallModelData


def budgeted(config: "RunConfig | None" = None) -> "RunConfig":
    """Copy `config` so that `spanloom.budget` can refuse calls. Pass the copy as `run_config`.

    Agents that are used as tools inherit it, and an input filter of your own still runs.
    """
    from agents import RunConfig

    from spanloom.adapter import admit_next_call, confirm_admission, current_span

    config = config or RunConfig()
    own_filter = config.call_model_input_filter
    if getattr(own_filter, "__module__", None) == __name__:
        return config

    async def check(data: "CallModelData[Any]") -> Any:
        refusal = admit_next_call() or await confirm_admission(current_span())
        if refusal is not None:
            raise refusal
        filtered = own_filter(data) if own_filter else data.model_data
        return await filtered if inspect.isawaitable(filtered) else filtered

    return dataclasses.replace(config, call_model_input_filter=check)
