# Read by `dagster dev` in this folder when DAGSTER_HOME is not set.
telemetry:
  enabled: false
nux:
  enabled: false # the dialog that asks a new user for an email address
