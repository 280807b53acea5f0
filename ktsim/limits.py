"""The largest inputs that ktsim takes. docs/data.md lists them for users."""

from ktsim.errors import KtsimError

ROWS = 200_000_000
PARSED_BYTES = 2**30  # of text that Python parses, which takes about ten times that in memory
NEW_LEARNERS = 10_000_000
QUESTIONS = 1_000_000
SKILLS = 10_000
SKILLS_PER_QUESTION = 32
RESPONSES_IN_MEMORY = 200_000_000
RESPONSES_ON_DISK = 10_000_000_000
STATE_BYTES = 16 * 2**30


def refuse_above(limit: int, count: int, what: str, remedy: str) -> None:
    if count > limit:
        raise KtsimError(f"{what}: {count:,} is past the limit of {limit:,}. {remedy}")
