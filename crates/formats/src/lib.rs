//! Delimited text and Parquet to and from Arrow batches.
