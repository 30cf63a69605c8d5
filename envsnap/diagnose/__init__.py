"""Known causes: small pure rules, each of which quotes its evidence and says what to try."""
