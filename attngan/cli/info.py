def info() -> None:
    """Show versions, and which kernels are in use and why."""
    import platform
    from importlib.metadata import version

    import torch

    from attngan.models.model import BUNDLED_MODEL
    from dgm_core.ops import kernel_report

    kernels = kernel_report()
    print(f"attngan {version('attngan')}")
    print(f"torch {torch.__version__}, Python {platform.python_version()}")
    print(f"CPU kernels: {kernels['cpu']}")
    print(f"CUDA kernels: {kernels['cuda']}")
    print(f"CPU threads: {torch.get_num_threads()}")
    print(f"Bundled model: {BUNDLED_MODEL}")
