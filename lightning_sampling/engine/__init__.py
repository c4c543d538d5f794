"""Index arithmetic in NumPy alone: shuffles, quotas, streams, batch plans and the cursor."""
