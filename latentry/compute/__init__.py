"""Run tasks in this process or on Dask workers."""
