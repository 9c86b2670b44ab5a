"""The mix of jobs. Producers enqueue it in rounds, and a job's number gives its kind, its round and its producer."""

LEASE = 2
KEEP = 1
DELAY = 0.5
KEY_LASTS = 4
LIMIT = 3

SHARES = {
    "plain": 600,
    "async": 290,
    "lone": 3,  # enqueued one at a time
    "flaky": 10,
    "doomed": 1,
    "delayed": 20,
    "unique": 15,
    "limited": 5,
    "ordered": 20,
    "fused": 30,
    "step": 6,  # three to a workflow
}
KINDS = [kind for kind, share in SHARES.items() for _ in range(share)]
ROUND_SIZE = len(KINDS)
_PER_PRODUCER = 10**10


def first_number(producer):
    return producer * _PER_PRODUCER


def round_of(number):
    return number - number % ROUND_SIZE


def kind_of(number):
    return KINDS[number % ROUND_SIZE]


def order_key_of(number):
    """Return an ordered job's key. Each key has one producer, so its jobs must run in the order of their numbers."""
    return f"{number // _PER_PRODUCER} {number % 10}"


def step_of(number):
    """Return which step of its workflow a job is. Steps 0 and 1 run side by side, and step 2 after both."""
    return (number % ROUND_SIZE - KINDS.index("step")) % 3
