"""Training: `training` in a checkout and `spcnet.training` in the wheel, so its imports are relative."""
