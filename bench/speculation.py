"""What speculative decoding saves on the NPU: answers on the simulator, with QNN's estimates for every call."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

MOST_TOKENS = 256
LOOP_LENGTH = 12
OPEN_QUESTIONS = [
    "What makes a friendship last?",
    "How would you explain inflation to a child?",
    "Why do people enjoy frightening films?",
    "What should I think about before adopting a dog?",
    "How did the printing press change Europe?",
    "What is the best way to learn a language as an adult?",
    "Describe a city on the Moon a hundred years from now.",
    "Why do we dream?",
    "Is it better to rent or to buy a home?",
    "How do bees decide where to build a hive?",
]


class Result(NamedTuple):
    tokens: int
    plain_cycles: int
    speculative_cycles: int
    equal_answers: int


def tasks(text: Path) -> dict[str, tuple[list[str], tuple[object, ...]]]:
    """The prompts, and how to sample."""
    paragraphs = [line for line in text.read_text(encoding="utf-8").splitlines() if line.strip()][:10]
    greedy = ("--temperature", 0)
    return {
        "Repeating ten paragraphs": (
            [f"Repeat the following paragraph exactly.\n\n{part}" for part in paragraphs],
            greedy,
        ),
        "Ten open questions": (OPEN_QUESTIONS, greedy),
        "The same, at the default temperature": (OPEN_QUESTIONS, ("--seed", 1)),
    }


def length_before_loop(tokens: list[int]) -> int:
    """A loop is easy to guess and would flatter the figure, so an answer ends where it starts to repeat itself."""
    seen = set()
    for start in range(len(tokens) - LOOP_LENGTH + 1):
        run = tuple(tokens[start : start + LOOP_LENGTH])
        if run in seen:
            return start
        seen.add(run)
    return len(tokens)


def measure(run: Callable[..., Any], prompts: list[str]) -> Result:
    """`run` takes the options of `hexcast run`, and returns its JSON."""
    results = []
    for prompt in prompts:
        options = ("-p", prompt, "--device", "sim")
        speculative = run(*options, "-n", MOST_TOKENS)
        length = length_before_loop(speculative["tokens"])
        written = len(speculative["tokens"])
        if length < written:
            speculative = run(*options, "-n", length)
        plain = run(*options, "-n", length if length < written else MOST_TOKENS, "--no-guess")
        equal = plain["tokens"] == speculative["tokens"]
        results.append(Result(length, plain["estimated_cycles"], speculative["estimated_cycles"], equal))
    return Result(*map(sum, zip(*results, strict=True)))
