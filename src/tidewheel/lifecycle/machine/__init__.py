"""The state machine: from a subject's whole family and the time to the next write. No I/O.

Each write is one compare-and-swap and every state between two writes is an ordinary state, so a crash needs no
recovery. A cache may be behind on each kind by a different amount. A write that is right only if some *other* object
is as we see it says how much must be read from the API server first.
"""
