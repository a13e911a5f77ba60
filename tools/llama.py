"""Runs a command beside a real llama-server on loopback; by default, the tests marked ``llama``.

    python -m tools.llama [COMMAND...]

The command finds a config for the server in ``$DIPECS_LLAMA_CONFIG``. The model, and the server if
none is on PATH, are fetched once into ``$XDG_CACHE_HOME/dipecs-llama``.
"""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx
from huggingface_hub import snapshot_download

from tools.gguf_convert import convert

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = REPOSITORY.partition("/")[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dipecs-llama"
START_SECS = 120


def server_program() -> Path:
    if found := shutil.which("llama-server"):
        return Path(found)
    program = CACHE / "server/bin/llama-server"
    if not program.exists():
        if not shutil.which("micromamba"):
            sys.exit("put llama-server on PATH, or micromamba to fetch it from conda-forge")
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(CACHE / "server")]
        subprocess.run([*create, "--channel", "conda-forge", "llama.cpp=*=cpu*"], check=True)
    return program


def model_file() -> Path:
    file = CACHE / f"{MODEL}-Q8_0.gguf"
    if not file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        wanted = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
        convert(Path(snapshot_download(REPOSITORY, allow_patterns=wanted)), file)
    return file


@contextlib.contextmanager
def llama_server(folder: Path) -> Iterator[dict[str, str]]:
    """Yields the variables that a command needs to reach it. It answers on one thread, greedily."""
    command = [str(server_program()), "--model", str(model_file()), "--alias", MODEL]
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    command += ["--host", "127.0.0.1", "--port", str(port), "--ctx-size", "4096"]
    command += ["--threads", "1", "--parallel", "1", "--temp", "0", "--cache-ram", "0"]
    url, key = f"http://127.0.0.1:{port}", {"LLAMA_API_KEY": secrets.token_hex()}
    config, log = folder / "config.toml", folder / "server.log"
    config.write_text(
        f'[llm]\nprovider = "openai_compatible"\nmodel = "{MODEL}"\nbase_url = "{url}"\n'
        'api_key_env = "LLAMA_API_KEY"\ntimeout_secs = 300\n'
    )
    # A build with MKL has threads of its own, which --threads does not reach.
    env = os.environ | key | {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=env) as server,
    ):
        try:
            deadline = time.monotonic() + START_SECS
            while not _is_ready(url):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{log.read_text()}\nllama-server did not start")
                time.sleep(0.2)
            yield key | {"DIPECS_LLAMA_CONFIG": str(config)}
        finally:
            server.kill()


def _is_ready(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


def main() -> int:
    command = sys.argv[1:] or [sys.executable, "-m", "pytest", "-m", "llama", "tests/llama"]
    with tempfile.TemporaryDirectory() as folder, llama_server(Path(folder)) as variables:
        return subprocess.run(command, env=os.environ | variables, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
