"""PyTorch's DataLoader."""
