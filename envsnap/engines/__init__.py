"""All that is known of the command lines, variables and logs of vLLM, SGLang and Python."""
