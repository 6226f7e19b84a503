"""A `torchrun` entry point: runs `python -m training`, and logs what each rank computed.

Usage: -m tests.helpers.record_rank LOG_DIRECTORY ARGUMENT...
"""

import hashlib
import json
import os
import sys
from pathlib import Path

from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

from spcnet import SPCNet
from training.__main__ import main


def hash_tensors(tensors):
    return hashlib.sha256(b"".join(tensor.detach().numpy().tobytes() for tensor in tensors)).hexdigest()


def run_with_log(log_directory, arguments):
    """Writes RANK.json: the digest of each training batch, and of the weights after each optimiser step."""
    log = {"batches": [], "weights": []}

    def record_batch(module, inputs):
        if isinstance(module, SPCNet) and module.training:
            log["batches"].append(hash_tensors(inputs[:1]))

    def record_weights(optimiser, *_):
        log["weights"].append(hash_tensors(w for group in optimiser.param_groups for w in group["params"]))

    register_module_forward_pre_hook(record_batch)
    register_optimizer_step_post_hook(record_weights)
    status = main(arguments)
    Path(log_directory, f"{os.environ['RANK']}.json").write_text(json.dumps(log))
    return status


if __name__ == "__main__":
    sys.exit(run_with_log(sys.argv[1], sys.argv[2:]))
