"""A model's declared inputs: fitting their encoders, encoding them, and their tensors in a batch."""
