from counterfoil.identity.contract import TenantView
from counterfoil.kernel.contract import Page
from counterfoil.surfaces.cli.terminal import Screen


def on_add(screen: Screen, tenant: TenantView) -> None:
    screen.line(f"Added the tenant {tenant.name}. To act in it, add --tenant {tenant.name} to any command.")


def on_list(screen: Screen, page: Page[TenantView]) -> None:
    screen.page(page, ("NAME",), [(tenant.name,) for tenant in page.items], empty="No tenants.")
