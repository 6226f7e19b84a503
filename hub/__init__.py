"""Publishing models, datasets and Spaces on the Hugging Face Hub. It is installed as `spcnet.hub`."""
