"""Reading CSV, xlsx, Parquet and DataFrames."""
