"""VoxCPM2 on the `voxcpm` package."""
