"""Processes on this machine or a Dask cluster, which run any call and know nothing of trials."""
