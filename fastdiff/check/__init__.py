"""What `fastdiff check` does: describe the build, and compare every op with its reference."""
