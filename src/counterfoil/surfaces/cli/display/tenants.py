"""Terminal output of the `tenants` commands."""

from counterfoil.identity.contract import TenantView
from counterfoil.kernel.contract import Page
from counterfoil.surfaces.cli.terminal import Terminal


def on_add(terminal: Terminal, tenant: TenantView) -> None:
    terminal.line(f"Added the tenant {tenant.name}. To act in it, add --tenant {tenant.name} to any command.")


def on_list(terminal: Terminal, page: Page[TenantView]) -> None:
    terminal.page(page, ("NAME",), [(tenant.name,) for tenant in page.items], empty="No tenants.")
