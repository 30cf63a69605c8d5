"""The words that shells and faulthandler use for fatal signals."""

SIGNALS = {
    "Segmentation fault": "SIGSEGV",
    "Aborted": "SIGABRT",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating point exception": "SIGFPE",
    "Floating-point exception": "SIGFPE",
}


def describe_signal(signal: str) -> str:
    return next((words for words, name in SIGNALS.items() if name == signal), f"Ended by {signal}")
