"""What a test must not inherit from a developer's shell."""

import os
import sys

_PREFIXES = ("COUNTERFOIL_", "OPENAI_", "ANTHROPIC_", "OLLAMA_", "GEMINI_", "OPENROUTER_", "GROQ_", "DEEPSEEK_")
_PREFIXES += ("MISTRAL_", "AWS_", "AZURE_", "IDENTITY_", "MSI_", "IMDS_", "GOOGLE_", "GCE_", "CLOUD_ML_", "CLOUDSDK_")
_NO_CLOUD = {
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
    "CLOUDSDK_CONFIG": os.devnull,
    "NO_GCE_CHECK": "true",
}


def isolate(monkeypatch):
    """Hide every store, key and provider, and keep the clouds' libraries from their files and metadata services."""
    for name in list(os.environ):
        if name.startswith(_PREFIXES):
            monkeypatch.delenv(name)
    for name, value in _NO_CLOUD.items():
        monkeypatch.setenv(name, value)
    if google := sys.modules.get("google.auth.compute_engine._metadata"):  # It reads its variable only on import.
        monkeypatch.setattr(google, "_NO_GCE_CHECK", True)
