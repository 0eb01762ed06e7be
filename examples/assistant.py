"""An offline assistant. It hears a question, looks it up in some documents, calls a tool, and describes a picture.

    python examples/assistant.py question.wav notes/ --picture photo.jpg

Each model is fetched and compiled on first use, for this machine's NPU if it has one.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import hexcast

REMINDER = {
    "name": "save_reminder",
    "description": "Saves a reminder for the user",
    "parameters": {"type": "object", "properties": {"text": {"type": "string", "maxLength": 80}}, "required": ["text"]},
}


def look_up(question: str, folder: Path, embedder: hexcast.Model, reranker: hexcast.Model) -> str:
    """The paragraph that answers it best: vectors find a few, and the slower reranker chooses."""
    texts = [
        file.read_text("utf-8-sig") for file in sorted(folder.rglob("*")) if file.suffix.lower() in (".txt", ".md")
    ]
    paragraphs = [paragraph.strip() for text in texts for paragraph in text.split("\n\n") if paragraph.strip()]
    if not paragraphs:
        raise SystemExit(f"{folder} has no .txt or .md file with any text")
    likeness = embedder.embed(paragraphs, truncate=True) @ embedder.embed(question)
    nearest: list[str] = [paragraphs[index] for index in likeness.argsort()[-8:]]
    return nearest[int(reranker.rerank(question, nearest, truncate=True)[0]["index"])]


def say(model: hexcast.Model, messages: list[dict[str, Any]], **fields: Any) -> str:
    answer = ""
    for chunk in model.chat(messages, stream=True, temperature=0, **fields):
        piece = chunk["choices"][0]["delta"].get("content") or ""
        print(piece, end="", flush=True)
        answer += piece
    print()
    return answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", type=Path, help="a recording")
    parser.add_argument("documents", type=Path, help="a folder of .txt and .md files")
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--reminders", type=Path, default="reminders.txt")
    parser.add_argument("--hears", default="openai/whisper-tiny")
    parser.add_argument("--embeds", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--reranks", default="cross-encoder/ms-marco-MiniLM-L6-v2")
    parser.add_argument("--writes", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--sees", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    given = parser.parse_args()

    question = hexcast.Model(given.hears).transcribe(given.question)["text"].strip()
    print("Heard:", question)
    found = look_up(question, given.documents, hexcast.Model(given.embeds), hexcast.Model(given.reranks))
    print("Found:", found)

    with hexcast.Model(given.writes) as writer:
        messages: list[dict[str, Any]] = [{"role": "user", "content": f"{found}\n\nAnswer in one sentence: {question}"}]
        print("Answer: ", end="")
        messages.append({"role": "assistant", "content": say(writer, messages, max_tokens=60)})
        messages.append({"role": "user", "content": "Save that as a reminder."})
        # A model this small would not think of the tool by itself.
        response = writer.chat(
            messages, tools=[{"type": "function", "function": REMINDER}], tool_choice="required", temperature=0
        )
        for call in response["choices"][0]["message"].get("tool_calls", []):
            text = json.loads(call["function"]["arguments"])["text"]
            with given.reminders.open("a", encoding="utf-8") as reminders:
                print(text, file=reminders)
            print("Reminder:", text)

    if given.picture:
        print("Picture: ", end="")
        parts = [hexcast.picture(given.picture), {"type": "text", "text": "Describe this picture in one sentence."}]
        say(hexcast.Model(given.sees), [{"role": "user", "content": parts}], max_tokens=40)


if __name__ == "__main__":
    try:
        main()
    except (hexcast.Error, OSError, UnicodeError) as error:
        raise SystemExit(f"error: {error}") from None
