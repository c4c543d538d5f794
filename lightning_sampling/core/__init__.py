"""Index arithmetic in NumPy alone: labels, strata, quotas, shuffles and schedules."""
