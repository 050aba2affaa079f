# Read by `dagster dev` and `dagster job execute` in this folder, unless DAGSTER_HOME is set.
telemetry:
  enabled: false
nux:
  enabled: false # the dialog that asks a new user for an email address
retention:
  sensor:
    purge_after_days: {skipped: 1}
$storage