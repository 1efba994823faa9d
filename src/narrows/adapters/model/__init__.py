"""The model proxy: the OpenAI and Anthropic APIs, metered, with a key that no agent holds."""
