"""Each page enqueues the same mix, so a job's number tells its kind, its key and its group."""

MIX = {
    "parent": 1,
    "child": 4,
    "limited": 1,
    "keyed": 4,
    "once": 2,
    "threaded": 1,
    "flaky": 1,
    "slow": 1,
    "long": 1,
    "waiting": 10,
    "workflow": 1,
    "step": 3,
    "part": 2,
    "doomed": 1,
    "ordered": 4,
    "grouped": 6,
    "instant": 157,
}
KINDS = [kind for kind, jobs in MIX.items() for _ in range(jobs)]
JOBS_PER_PAGE = len(KINDS)
LIMIT = 4
GROUP_LIMIT = 2


def kind_of(number: int) -> str:
    return KINDS[number % JOBS_PER_PAGE]


def numbers_of(page: int, kind: str) -> range:
    first = page * JOBS_PER_PAGE + KINDS.index(kind)
    return range(first, first + MIX[kind])


def key_of(number: int) -> int:
    """A few pages share two keys and never use them again, so a swallowed edit stays missing."""
    return number // JOBS_PER_PAGE // 8 * 2 + number % 2


def group_of(number: int) -> int:
    """Groups fall out of use too, so that no later enqueue gets a blocked one going again."""
    return number // JOBS_PER_PAGE // 6 * 2 + number % 2


def order_of(number: int) -> int:
    """A group has three orders, and a page has two jobs in one of them."""
    return group_of(number) * 3 + number // JOBS_PER_PAGE % 3
