import subprocess

import torch

MEMORY, RACES = "address,undefined", "thread"


def run_on_files(command, folder, tensors):
    """Writes each tensor as a raw file, runs the program, and returns the files as it left them."""
    for name, tensor in tensors.items():
        flat = tensor.new_empty(tensor.numel()).copy_(tensor.flatten())
        (folder / name).write_bytes(flat.view(torch.uint8).numpy().tobytes() if len(flat) else b"")
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return {
        name: torch.frombuffer(bytearray((folder / name).read_bytes()), dtype=like.dtype).view(
            like.shape
        )
        for name, like in tensors.items()
        if like.numel()
    }
