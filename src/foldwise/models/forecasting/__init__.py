"""Statistical forecasting methods, as functions of a dense array of series by periods with NaN in its holes."""
