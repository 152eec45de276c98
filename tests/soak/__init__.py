"""The chaos run behind scripts/soak: clients and origins that misbehave at every phase.

A request's name and the seed decide all that happens to it (plan.py), so its client (clients.py)
and its origin (origins.py) can each check what reached them. run.py watches the daemon meanwhile,
and has payments.py pause it and cut its network, under apps that time out and retry.
"""
