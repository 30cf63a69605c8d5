"""Files that replay a bundle without envsnap."""
