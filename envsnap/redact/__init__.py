"""Taking secrets, personal details and prompts out of everything that will be shared."""
