"""The executor of a code location that holds only Latentry's assets."""

import dagster as dg

_CHOICES = dg.multi_or_in_process_executor.config_schema.as_field().config_type

# Dagster's default executor, with its other default. A process for each step costs seconds and
# loads the model again.
IN_PROCESS_BY_DEFAULT = dg.multi_or_in_process_executor.configured(
    lambda config: config,
    config_schema=dg.Field(_CHOICES, default_value={"in_process": {}}),
    name="in_or_multi_process_executor",
)
