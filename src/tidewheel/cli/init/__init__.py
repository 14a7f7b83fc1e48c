"""`tidewheel init`, and the files of the project that it makes."""
