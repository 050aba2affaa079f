# Read by `dagster dev` and `dagster job execute` in this folder, unless DAGSTER_HOME is set.
telemetry:
  enabled: false
nux:
  enabled: false # the dialog that asks a new user for an email address
python_logs:
  python_log_level: INFO # or every event of a run is printed too
retention:
  sensor:
    purge_after_days: {skipped: 1}
$storage