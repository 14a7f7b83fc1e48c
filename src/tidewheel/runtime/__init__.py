"""What every operator runs on: cache, queue, timers, guarded writes, Events and logs."""
