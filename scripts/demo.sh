#!/usr/bin/env bash
# Compiles a real model for the Snapdragon 8 Gen 3, asks it a question, and checks the NPU's graphs on the emulator.
set -euo pipefail
cd "$(dirname "$0")/.."
bundle=build/SmolLM2-135M-Instruct.hexcast

# Shows the command as it would be typed, then runs it.
hexcast() {
  local word shown=build/hexcast
  for word; do
    [[ $word == *" "* ]] && word=\"$word\"
    shown+=" $word"
  done
  printf '\n$ %s\n' "$shown"
  build/hexcast "$@"
}

hexcast compile HuggingFaceTB/SmolLM2-135M-Instruct --soc "8 Gen 3" --context 1024 -o "$bundle"
hexcast run "$bundle" -p "What is the capital of France?" --temperature 0
# With the bundle as its own reference, this compares the emulator with the CPU.
hexcast eval "$bundle" --device htp --text docs/architecture.md --tokens 128 --reference "$bundle" --max-kl 0.05
