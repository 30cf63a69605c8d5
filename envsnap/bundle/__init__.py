"""The signed file that carries a recording: writing it, and opening a stranger's."""
