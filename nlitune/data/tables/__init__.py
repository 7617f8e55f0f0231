"""The one reader of tables, for corpora and for files of trials: CSV, TSV, xlsx, Parquet, Arrow."""
