"""One adapter for each training framework. None holds sampling logic."""
