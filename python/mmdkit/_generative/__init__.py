"""Evaluation of generative models from the embeddings of their samples."""
