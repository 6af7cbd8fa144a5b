"""A real vLLM on the CPU."""

import os

from tests.support.processes import ROOT, Server

HOME = ROOT / ".tools/vllm"
_ENVIRONMENT = {
    "PATH": f"{HOME / 'bin'}:{os.environ['PATH']}",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}


class Vllm(Server):
    def __init__(self, model, *flags):
        argv = [HOME / "bin/python", "-m", "vllm.entrypoints.openai.api_server", "--model", model]
        argv += ["--served-model-name", "local", "--dtype", "float32", "--max-model-len", 2048]
        super().__init__(*argv, "--enforce-eager", *flags, env=_ENVIRONMENT, seconds=900)
