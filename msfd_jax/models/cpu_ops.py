from msfd_jax.models.plain_ops import batch_norm, convolve, rectified_pool

__all__ = ["batch_norm", "convolve", "rectified_pool"]
