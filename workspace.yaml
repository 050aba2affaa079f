load_from:
  - python_module: latentry.definitions
