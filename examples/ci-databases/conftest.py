# Those tests are for `tidewheel claim postgres -- pytest`, and must not meet any other database.
collect_ignore = ["app"]
