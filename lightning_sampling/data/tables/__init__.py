"""CSV, TSV and Parquet files as feature matrices."""
