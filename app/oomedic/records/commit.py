"""How a commit is named in a sentence."""


def short_sha(sha: str) -> str:
    return sha[:10]
