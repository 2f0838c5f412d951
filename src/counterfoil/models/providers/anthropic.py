"""The provider record for Anthropic."""

from counterfoil.models.provider import Provider, hosted_at

PROVIDER = Provider(
    name="anthropic",
    api=lambda model: "anthropic",
    origin=r"https://api\.anthropic\.com",
    base_url=hosted_at("https://api.anthropic.com/v1"),
    url_variable="ANTHROPIC_BASE_URL",
    key_variable="ANTHROPIC_API_KEY",
    priced_as="anthropic",
)
