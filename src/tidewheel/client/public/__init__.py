"""The clients that users call: `tw.Client` and `tw.SyncClient`."""
