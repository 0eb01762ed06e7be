"""examples/assistant.py, with the real models that it names."""

import subprocess
import sys

import soundfile
import voices
from conftest import REPOSITORY
from PIL import Image, ImageDraw

NOTES = {
    "travel.md": "The ferry leaves at seven in the morning.\r\n\r\nThe last train to the city leaves at midnight.",
    "home.TXT": "The spare key is under the blue pot.\n\nThe bins are emptied on Tuesdays.",
}


def test_it_hears_looks_up_calls_a_tool_and_sees(package_folder, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "question.wav", voices.speak(["Where is the spare key?"]), voices.RATE)
    (tmp_path / "notes").mkdir()
    for name, text in NOTES.items():
        (tmp_path / "notes" / name).write_text(text)
    picture = Image.new("RGB", (256, 256), "white")
    ImageDraw.Draw(picture).ellipse((48, 48, 208, 208), "red")
    picture.save(tmp_path / "picture.png")
    monkeypatch.setenv("PYTHONPATH", str(package_folder))
    command = [
        sys.executable,
        REPOSITORY / "examples/assistant.py",
        "question.wav",
        "notes",
        "--picture",
        "picture.png",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr
    said = dict(line.split(": ", 1) for line in done.stdout.splitlines() if ": " in line)
    assert "spare key" in said["Heard"] and said["Found"] == "The spare key is under the blue pot."
    assert "blue pot" in said["Answer"] and "red" in said["Picture"].lower()
    assert (tmp_path / "reminders.txt").read_text().startswith(said["Reminder"])
