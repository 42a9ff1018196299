"""The adapter for PyTorch. callbacks/torch is its native part."""
