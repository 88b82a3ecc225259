# Your own table at data.path, as CSV, TSV, Excel or Parquet, with the column data.label to predict.
_target_: fedpriv.data.Csv
