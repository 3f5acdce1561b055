"""Packages that are installed, or work, only where there is a GPU."""

GPU_PACKAGES = (
    *("apex", "bitsandbytes", "deepspeed", "flash_attn", "flash_attn_interface", "liger_kernel", "triton"),
    *("cut_cross_entropy", "unsloth", "unsloth_zoo", "vllm", "xformers"),
)


def needs_a_gpu(name: str) -> str:
    """Why a rehearsal ends at such a package, or at a dotted name inside one."""
    return (
        f"`{name}` works only on a GPU, and diagnose has no stand-in for it. "
        "To check the rest, run the job with a setting that does without it"
    )
