"""Replicas that share the work, coordinated by Leases alone. An election is the case of one shard.

`board` and `spread` decide, with no I/O. `campaign` holds the Leases, on a thread of its own. `shards` starts and ends
the work of each `Term`, on the operator's loop. `deletions` keeps what would fall between two terms.
"""
