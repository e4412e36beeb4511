"""The libraries that feedrate knows. To add one, write its module here and give it a line.

Each key is a package of the library's. The module beside it is loaded only once the user's code has
imported that package. Every process below a watched command reads this, so it imports nothing.
"""

# Each module has a `LOADER`. A library that builds on another's classes comes before that one.
LOADERS = {
    "accelerate.data_loader": ".accelerate",
    "datasets": ".hugging_face",
    "grain": ".grain.dataset",
    "keras": ".keras_dataset",
    "lightning.pytorch": ".lightning",
    "litdata": ".litdata",
    "pytorch_lightning": ".lightning",
    "ray.data": ".ray_data",
    "tensorflow": ".tf_data.dataset",
    "timm.data.loader": ".timm",
    "torchdata.stateful_dataloader": ".torchdata",
    "transformers.training_args": ".transformers",
    "webdataset": ".webdataset",
    "torch": ".torch.dataloader",
}
# For what no library owns.
PLAIN_LOADER = ".iterable"

# Each module has a `FRAMEWORK`, for the library's arrays and its random generator.
ARRAYS = {
    "jax": ".jax_arrays",
    "jaxlib": ".jax_arrays",
    "tensorflow": ".tf_data.tensors",
    "torch": ".torch.tensors",
}

# Those that feedrate has an extra for, of the same name.
FRAMEWORKS = ("tensorflow", "torch", "jax", "grain")
# Slow to import, and safe to fork for as long as nothing of theirs has run.
PRELOADABLE = (*FRAMEWORKS, "numpy", "pyarrow", "pandas", "datasets")
