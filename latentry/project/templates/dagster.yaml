# Read by `dagster dev` and `dagster job execute` in this folder, unless DAGSTER_HOME is set.
telemetry:
  enabled: false
nux:
  enabled: false # the dialog that asks a new user for an email address
storage:
  sqlite:
    base_dir: $history # the history that `latentry run` and `latentry ui` use
retention:
  sensor:
    purge_after_days: {skipped: 1}
