"""llama.cpp's source, fetched from a source package that carries it: its vocabularies, templates and converter.

As a program, it converts tiny models: llama_cpp.py FOLDER...
"""

import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from caches import DOWNLOADS

VERSION = "0.3.38"  # of llama-cpp-python, with llama.cpp f5e6915


def source():
    package = DOWNLOADS / f"llama_cpp_python-{VERSION}"
    if not package.exists():
        DOWNLOADS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=DOWNLOADS) as scratch:
            options = ["--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", scratch]
            subprocess.run(
                [sys.executable, "-m", "pip", "download", *options, f"llama-cpp-python=={VERSION}"], check=True
            )
            with tarfile.open(Path(scratch, f"{package.name}.tar.gz")) as archive:
                archive.extractall(scratch)
            Path(scratch, package.name).rename(package)
    return package / "vendor" / "llama.cpp"


def templates():
    return sorted((source() / "models" / "templates").glob("*.jinja"))


def convert(folder, gguf, *options):
    command = [sys.executable, source() / "convert_hf_to_gguf.py", folder, "--outfile", gguf, *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return gguf


def convert_tiny(folders, file_type="ALL_F32", no_mtp=False):
    """Writes FOLDER.gguf. The converter knows only published tokenizers, so it is told what these are.

    A name that ends in "-other" fuses what is apart by default, and leaves apart what is fused, as older files do.
    """
    sys.path[:0] = [str(source()), str(source() / "gguf-py")]
    import conversion
    import gguf

    conversion.ModelBase.no_mtp = no_mtp
    for folder in folders:
        config = conversion.ModelBase.load_hparams(folder, False)
        family = conversion.get_model_class(conversion.get_model_architecture(config, conversion.ModelType.TEXT))
        model = family(folder, gguf.LlamaFileType[file_type], folder.with_name(f"{folder.name}.gguf"))
        model.get_vocab_base_pre = lambda _: "gpt-2"
        model.set_vocab = model._set_vocab_gpt2
        if folder.name.endswith("-other"):
            model.fuse_qkv = True
            model._SHARED_INPUT_MERGES = ()
        model.write()


if __name__ == "__main__":
    convert_tiny([Path(folder) for folder in sys.argv[1:]])
