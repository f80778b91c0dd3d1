"""What a good answer of the shop's agent is.

spanloom eval agent:answer cases.jsonl --scorer scorers:correct
"""


def correct(output: str, expected: str) -> bool:
    return expected in output
