"""Run trials on the nodes of a Ray cluster.

    controller -> driver -> (Ray) -> an actor on each node -> a local runner for each rank

Only the driver, a process of its own, connects to Ray. So a caller's own connection is left as it
was, and nothing that Ray does to a driver, such as ending it with its node, costs the results.
"""
