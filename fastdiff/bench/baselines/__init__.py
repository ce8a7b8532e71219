"""What a careful user would write without fastdiff. Nothing here imports fastdiff's own ops."""
