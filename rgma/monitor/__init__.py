"""The monitoring service: sensors, controls and jobs, as tables of the VDB `monitor`."""
