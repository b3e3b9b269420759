"""The Dask runner. Scheduling, retries and transport are Dask's."""
