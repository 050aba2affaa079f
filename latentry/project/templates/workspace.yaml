# Tells `dagster dev` to load the latentry.yaml in this folder.
load_from:
  - python_module: latentry.definitions
